//! The few lines that `run` prints when its command has ended.

use gpu_sampler_accounting::Extent;
use gpu_sampler_client::{GpuTotals, SmMethod, Source, Totals, Usage};

use crate::cli::{ailments, table, units};
use gpu_sampler_records::IncidentRecord;

pub fn render(totals: &Totals, source: Source) -> String {
    let label = if source == Source::Simulated { " (simulated: no figure is real)" } else { "" };
    // Rounded down, so that 100% means all.
    let measured = (totals.usage.coverage * 100.0).floor();
    let mut text = format!(
        "gpu-sampler: {}, {measured}% measured{label}\n",
        units::seconds(totals.elapsed_seconds)
    );
    if !totals.gpus.is_empty() {
        let headings = ["GPU", ">PEAK MEMORY", ">MEAN SM", ">IDLE", ">ENERGY", ""];
        let each = totals
            .gpus
            .iter()
            .map(|gpu| row(units::short_uuid(&gpu.uuid), &gpu.usage, notes(gpu, totals), totals));
        let sum = (totals.gpus.len() > 1)
            .then(|| row("all".into(), &totals.usage, String::new(), totals));
        text += &table::columns(&headings, each.chain(sum));
    }
    match totals.usage.sm_mean_percent {
        Some(_) if totals.gpus.is_empty() => text += "No GPU was used in the time measured.\n",
        Some(0.0) => text += "The GPUs sat idle for all the time measured.\n",
        Some(_) => text += &format!("SM use  {}\n", sparkline(totals)),
        None if totals.gpus.is_empty() => text += "Whether a GPU was used is unknown.\n",
        None => {}
    }
    if let (None, Some(percent)) = (totals.usage.sm_mean_percent, totals.device_sm_mean_percent) {
        let (percent, peak) =
            (units::percent(Some(percent)), units::bytes(totals.device_memory_peak_bytes));
        text += &format!(
            "The visible GPUs, whoever used them: {percent} busy, with a peak of {peak}.\n"
        );
    }
    if totals.gpus.iter().any(|gpu| gpu.used && gpu.sm_method == Some(SmMethod::Device)) {
        text += table::BY_DEVICE;
    }
    for gpu in &totals.gpus {
        for line in
            ailments::during_job(&units::short_uuid(&gpu.uuid), &IncidentRecord::of(&gpu.incidents))
        {
            text += &table::wrapped(&line, "  ", std::io::stderr());
        }
    }
    totals
        .problems
        .iter()
        .fold(text, |text, problem| text + &table::problem(problem, std::io::stderr()))
}

fn is_all_measured(usage: &Usage, totals: &Totals) -> bool {
    Extent::of(usage.coverage * totals.elapsed_seconds, totals.elapsed_seconds) == Extent::All
}

fn notes(gpu: &GpuTotals, totals: &Totals) -> String {
    let unused = (!gpu.used && is_all_measured(&gpu.usage, totals)).then_some("not used");
    unused.into_iter().chain(gpu.shared.then_some("shared")).collect::<Vec<_>>().join(", ")
}

fn row(name: String, usage: &Usage, notes: String, totals: &Totals) -> Vec<String> {
    let is_partial = usage.memory_peak_bytes.is_some() && !is_all_measured(usage, totals);
    let at_least =
        |is_so: bool, figure: String| if is_so { format!("≥{figure}") } else { figure };
    let part = usage.energy_measured_joules.filter(|_| usage.energy_joules.is_none());
    vec![
        name,
        at_least(is_partial, units::bytes(usage.memory_peak_bytes)),
        units::percent(usage.sm_mean_percent),
        units::or_unknown(usage.idle_seconds, units::seconds),
        at_least(part.is_some(), units::energy(usage.energy_joules.or(part))),
        notes,
    ]
}

/// Full height is every GPU of the job fully busy.
fn sparkline(totals: &Totals) -> String {
    let full = 100.0 * totals.gpus.len() as f64;
    totals.sm_timeline.iter().map(|step| units::bar(step.map(|percent| percent / full))).collect()
}
