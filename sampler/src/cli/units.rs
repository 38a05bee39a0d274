//! Figures as people read them. Unknown is `-`.

pub const UNKNOWN: &str = "-";

pub fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.into(), show)
}

pub fn bytes(value: Option<u64>) -> String {
    or_unknown(value, |bytes| match bytes {
        0..0x400 => format!("{bytes} B"),
        0x400..0x10_0000 => format!("{:.0} KiB", bytes as f64 / 1024.0),
        0x10_0000..0x4000_0000 => format!("{:.0} MiB", bytes as f64 / f64::from(1 << 20)),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    })
}

pub fn percent(value: Option<impl Into<f64>>) -> String {
    or_unknown(value.map(Into::into), |percent: f64| match percent {
        // Some use must not read as none.
        0.0..0.5 if percent > 0.0 => "<1%".into(),
        _ => format!("{percent:.0}%"),
    })
}

pub fn energy(joules: Option<f64>) -> String {
    or_unknown(joules, |joules| match joules {
        ..1e3 => format!("{joules:.0} J"),
        ..3.6e6 => format!("{:.1} kJ", joules / 1e3),
        _ => format!("{:.2} kWh", joules / 3.6e6),
    })
}

pub fn seconds(value: f64) -> String {
    match value {
        ..120.0 => format!("{value:.1}s"),
        _ => humantime::format_duration(std::time::Duration::from_secs(value as u64)).to_string(),
    }
}

/// `GPU-` or `MIG-` and eight digits, which CUDA accepts in place of the whole.
pub fn short_uuid(uuid: &str) -> String {
    let is_usual = uuid.len() == 40;
    uuid.chars().take(if is_usual { 12 } else { usize::MAX }).collect()
}

pub fn microseconds(value: u64) -> String {
    format!("{:.2} ms", value as f64 / 1e3)
}

/// A message as a sentence. The name of a function keeps its case.
pub fn sentence(message: &str) -> String {
    let mut sentence = format!("{message}.");
    if let Some(first) = sentence.get_mut(..1).filter(|_| !message.starts_with("nvml")) {
        first.make_ascii_uppercase();
    }
    sentence
}

/// Three figures, since a short job has only thousandths.
pub fn kilowatt_hours(joules: f64) -> String {
    let value = joules / 3.6e6;
    // Not by a logarithm, for which every sampler would have to load libm.
    let limits = [100.0, 10.0, 1.0, 0.1, 0.01];
    let decimals = limits.into_iter().filter(|limit| 0.0 < value && value < *limit).count();
    format!("{value:.decimals$}")
}

pub fn gpu_time(seconds: f64) -> String {
    match seconds.max(0.0) {
        seconds @ ..360.0 => format!("{seconds:.0} GPU-seconds"),
        seconds => format!("{:.1} GPU-hours", seconds / 3600.0),
    }
}

/// One step of a sparkline, for a share from 0 to 1. `_` is idle and `?` is unmeasured.
pub fn bar(share: Option<f64>) -> char {
    const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    match share {
        None => '?',
        Some(0.0) => '_',
        Some(share) => LEVELS[((share * 8.0) as usize).min(7)],
    }
}

/// Text from a file, as at most so many characters that cannot steer a terminal. It loses its
/// middle, since the names of nodes differ at their ends.
pub fn plain(text: &str, most: usize) -> String {
    let text = gpu_sampler_protocol::text::printable(text.as_bytes(), 4096);
    let mut characters: Vec<char> = text.chars().collect();
    if characters.len() > most {
        let (start, end) = (most / 2, (most - 1) / 2);
        characters.splice(start..characters.len() - end, ['…']);
    }
    characters.into_iter().collect()
}

/// One step of a sparkline for several of a timeline, in which `full` is the most that there can be.
pub fn bar_of_mean(steps: &[Option<u32>], full: f64) -> char {
    let known: Vec<f64> = steps.iter().flatten().map(|percent| f64::from(*percent)).collect();
    bar((!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64 / full))
}

/// Its two largest units.
pub fn brief_length(seconds: f64) -> String {
    match seconds as u64 {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}
