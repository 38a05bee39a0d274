//! One log line for each change of state, and a bound on those.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use log::Level;

use crate::{Error, GpuStatus, ProblemKind, Sample, Source};

/// A state that flaps gets this many lines in each period.
const LINES: u32 = 10;
const PERIOD: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Logbook {
    state: Option<u64>,
    period_start: Duration,
    lines: u32,
    /// Lines that wait for [`Self::flush`].
    held: Option<Vec<(Level, String)>>,
}

impl Logbook {
    /// For a client on a thread that its host waits for. The host may hold a lock that its logger needs.
    pub fn holding() -> Self {
        Self { held: Some(Vec::new()), ..Self::default() }
    }

    pub fn flush(&mut self) {
        for (level, line) in self.held.iter_mut().flat_map(std::mem::take) {
            log::log!(target: "gpu_sampler", level, "{line}");
        }
    }

    fn write(&mut self, level: Level, line: String) {
        match &mut self.held {
            Some(held) => held.push((level, line)),
            None => log::log!(target: "gpu_sampler", level, "{line}"),
        }
    }

    pub fn note(&mut self, now: Duration, outcome: &Result<Sample, Error>) {
        let state = Some(fingerprint(outcome));
        if std::mem::replace(&mut self.state, state) == state {
            return;
        }
        if now.saturating_sub(self.period_start) >= PERIOD {
            (self.period_start, self.lines) = (now, 0);
        }
        let (level, line) = match outcome {
            Ok(sample) => describe(sample),
            Err(error @ Error::Disabled(_)) => return self.write(Level::Error, error.to_string()),
            Err(error @ Error::Off(_)) => (Level::Info, error.to_string()),
            Err(error) => (Level::Warn, error.to_string()),
        };
        self.lines = self.lines.saturating_add(1);
        match self.lines {
            ..LINES => self.write(level, line),
            LINES => self.write(level, format!("{line} (no more changes are logged this hour)")),
            _ => {}
        }
    }
}

/// Equal for outcomes that say the same, whatever their figures.
fn fingerprint(outcome: &Result<Sample, Error>) -> u64 {
    let mut hasher = DefaultHasher::new();
    match outcome {
        Ok(sample) => {
            sample.gpus.iter().for_each(|gpu| (&gpu.uuid, gpu.status.name()).hash(&mut hasher));
            lasting_problems(sample).for_each(|p| (p.kind.name(), &p.call).hash(&mut hasher));
        }
        Err(error) => {
            let problem = error.problem();
            (problem.kind.name(), problem.call).hash(&mut hasher);
        }
    }
    hasher.finish()
}

/// A stray utilisation row comes and goes with every short-lived process.
pub fn lasting_problems(sample: &Sample) -> impl Iterator<Item = &crate::Problem> {
    sample.problems.iter().filter(|problem| problem.kind != ProblemKind::Unattributed)
}

fn describe(sample: &Sample) -> (Level, String) {
    let answered = sample.gpus.iter().filter(|gpu| gpu.status == GpuStatus::Ok).count();
    let simulated = if sample.source == Source::Simulated { "simulated " } else { "" };
    let version = sample.driver.version.as_deref().unwrap_or("of unknown version");
    let line = format!(
        "sampling {answered} of {} GPUs with {simulated}driver {version}",
        sample.gpus.len()
    );
    match lasting_problems(sample).next() {
        Some(problem) => (Level::Warn, format!("{line}; {problem}")),
        None => (Level::Info, line),
    }
}
