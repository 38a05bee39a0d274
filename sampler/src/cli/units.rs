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
