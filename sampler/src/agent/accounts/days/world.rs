//! A node's day, of which all is known in advance. Times are milliseconds since its beginning.

use std::ops::Range;

use fastrand::Rng;

/// The first two GPUs are given whole, the third has four shards, and the last has two slices.
pub const SHARDED: usize = 2;
pub const SLICED: usize = 3;
pub const SHARDS: u64 = 4;
pub const SLICE_SIZES: [f64; 2] = [0.75, 0.25];
/// The node is down for this long in a reboot.
const BOOTING: u64 = 40_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Grant {
    /// This many, from the first.
    Gpus(usize),
    Shards(u64),
    Slice(usize),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Doing {
    /// A step keeps this percentage of the job's first GPU or slice busy.
    Work(u8),
    /// So does a process that has left the job's tree.
    Escaped(u8),
    NoStep,
    StoppedByUser,
    Suspended,
    SuspendedWithoutStep,
}

impl Doing {
    pub fn is_suspended(self) -> bool {
        matches!(self, Self::Suspended | Self::SuspendedWithoutStep)
    }

    pub fn has_step(self) -> bool {
        !matches!(self, Self::NoStep | Self::SuspendedWithoutStep)
    }
}

#[derive(Debug, Clone)]
pub struct Phase {
    pub doing: Doing,
    pub time: Range<u64>,
    /// Of its process on the GPU.
    pub pid: u32,
}

/// One run of a job.
#[derive(Debug, Clone)]
pub struct Run {
    pub id: u32,
    pub restarts: u32,
    pub grant: Grant,
    pub time: Range<u64>,
    /// When our hooks run, if they do. The site's own Prolog ends as the first phase begins.
    pub prolog: Option<u64>,
    pub epilog: Option<u64>,
    pub phases: Vec<Phase>,
    /// How long after Slurm's clock its processes stop in a suspension.
    pub stop_delay: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    DriverDown,
    ListsFail,
    RowsFail,
    ControllerDown,
    AgentDown,
    Reboot,
}

#[derive(Debug)]
pub struct Day {
    pub length: u64,
    pub runs: Vec<Run>,
    pub faults: Vec<(Fault, Range<u64>)>,
    /// Whether it has no fault, no missing or late hook, and nothing that a shared GPU hides.
    pub is_faultless: bool,
}

impl Day {
    pub fn generate(seed: u64, length: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let is_faultless = seed.is_multiple_of(4);
        let mut day = Self { length, runs: Vec::new(), faults: Vec::new(), is_faultless };
        for from in (0..length).step_by(600_000).filter(|_| !is_faultless) {
            use Fault::*;
            for fault in [DriverDown, ListsFail, RowsFail, ControllerDown, AgentDown, Reboot] {
                let start = from + random.u64(10_000..400_000);
                let end = start + if fault == Reboot { BOOTING } else { random.u64(500..120_000) };
                day.faults.extend((random.u8(..4) == 0).then_some((fault, start..end)));
            }
        }
        let lanes = [1, 3].map(Grant::Shards).into_iter().chain([0, 1].map(Grant::Slice));
        for grant in lanes.chain([Grant::Gpus(1)]) {
            day.fill_lane(grant, &mut random);
        }
        day
    }

    pub fn has(&self, fault: Fault, now: u64) -> bool {
        self.during(fault, &(now..now + 1))
    }

    pub fn during(&self, fault: Fault, time: &Range<u64>) -> bool {
        self.faults.iter().any(|(kind, when)| *kind == fault && overlap(when, time) > 0)
    }

    /// Jobs that follow one another on one part of the node.
    fn fill_lane(&mut self, mut grant: Grant, random: &mut Rng) {
        let (mut free, mut requeued) = (1000, None);
        loop {
            if let (Grant::Gpus(_), None) = (grant, requeued) {
                grant = Grant::Gpus(random.usize(1..=2));
            }
            let (id, restarts) = requeued.unwrap_or((self.runs.len() as u32 + 1, 0));
            let start = free + sometimes(random, 2, 60_000) + 1000;
            let mut run = Run { id, restarts, ..self.run(grant, start, random) };
            if run.time.end + 30_000 > self.length {
                return;
            }
            free = run.epilog.unwrap_or(run.time.end);
            let reboots = self.faults.iter().filter(|(fault, _)| *fault == Fault::Reboot);
            if let Some((_, down)) = { reboots }.find(|(_, it)| overlap(it, &(start..free + 1)) > 0)
            {
                free = down.end;
                run.cut_at(down.start);
            }
            if !run.phases.is_empty() {
                // A requeue wipes the controller's times, so what it has not vouched for stays unknown.
                let may_be_requeued = !self.is_faultless || run.is_plain();
                requeued = (may_be_requeued && random.u8(..5) == 0).then_some((id, restarts + 1));
                self.runs.push(run);
            }
        }
    }

    fn run(&self, grant: Grant, start: u64, random: &mut Rng) -> Run {
        let is_rough = !self.is_faultless;
        let prolog = start + 50 + if is_rough { sometimes(random, 5, 30_000) } else { 0 };
        let mut now = prolog + 100 + sometimes(random, 4, 30_000);
        let most = if let Grant::Shards(count) = grant { 25 * count as u8 } else { 100 };
        let (count, mut phases) = (random.u32(1..6), Vec::<Phase>::new());
        for number in 0..count {
            let has_step = phases.last().is_some_and(|it| matches!(it.doing, Doing::Work(_)));
            let mut doing = match random.u8(..10) {
                0 => Doing::NoStep,
                1..4 if is_rough && phases.last().is_some_and(|it| it.doing == Doing::NoStep) => {
                    Doing::SuspendedWithoutStep
                }
                1 if has_step => Doing::StoppedByUser,
                2 | 3 if has_step => Doing::Suspended,
                4 if is_rough || !matches!(grant, Grant::Shards(_)) => Doing::Escaped(most),
                5 => Doing::Work(0),
                _ => Doing::Work(random.u8(10..=most)),
            };
            // On a shared board, the energy is unknown if a suspension cannot be told from other time away.
            let is_away = |it: Doing| !matches!(it, Doing::Work(_) | Doing::Escaped(_));
            let is_confusing =
                |it: &Phase| is_away(it.doing) && it.doing.is_suspended() != doing.is_suspended();
            if !is_rough
                && !matches!(grant, Grant::Gpus(_))
                && is_away(doing)
                && phases.iter().any(is_confusing)
            {
                doing = Doing::Work(0);
            }
            let time = now..now + 3000 + random.u64(..20_000) + sometimes(random, 6, 150_000);
            now = time.end;
            phases.push(Phase { doing, time, pid: 100 + 10 * self.runs.len() as u32 + number });
        }
        let epilog = now + 100 + sometimes(random, 4, 30_000);
        let mut runs = |at: u64| (!is_rough || random.u8(..10) > 0).then_some(at);
        let (prolog, epilog) = (runs(prolog), runs(epilog));
        let stop_delay = 2000 * random.u64(..2);
        Run { id: 0, restarts: 0, grant, time: start..now, prolog, epilog, phases, stop_delay }
    }
}

impl Run {
    /// The GPU on which it works.
    pub fn gpu(&self) -> usize {
        match self.grant {
            Grant::Gpus(_) => 0,
            Grant::Shards(_) => SHARDED,
            Grant::Slice(_) => SLICED,
        }
    }

    /// How much of its GPU a percentage of its work is of.
    pub fn scale(&self) -> f64 {
        if let Grant::Slice(slice) = self.grant { SLICE_SIZES[slice] } else { 1.0 }
    }

    /// In whole GPUs.
    pub fn held(&self) -> f64 {
        match self.grant {
            Grant::Gpus(count) => count as f64,
            Grant::Shards(count) => count as f64 / SHARDS as f64,
            Grant::Slice(slice) => SLICE_SIZES[slice],
        }
    }

    pub fn doing(&self, now: u64) -> Option<Doing> {
        self.phases.iter().find(|phase| phase.time.contains(&now)).map(|phase| phase.doing)
    }

    pub fn suspensions(&self) -> impl Iterator<Item = &Range<u64>> {
        self.phases.iter().filter(|it| it.doing.is_suspended()).map(|it| &it.time)
    }

    /// The time that it has had by `now`, in Slurm's whole seconds.
    pub fn used(&self, now: u64) -> u64 {
        let seconds = |time: &Range<u64>| time.end.min(now) / 1000 - time.start.min(now) / 1000;
        seconds(&self.time) - self.suspensions().map(seconds).sum::<u64>()
    }

    pub fn has_step(&self) -> bool {
        self.phases.iter().any(|phase| phase.doing.has_step())
    }

    fn is_plain(&self) -> bool {
        self.phases.iter().all(|it| matches!(it.doing, Doing::Work(_) | Doing::Escaped(_)))
    }

    fn cut_at(&mut self, end: u64) {
        self.time.end = self.time.end.min(end);
        self.phases.retain(|phase| phase.time.start < end);
        self.phases.iter_mut().for_each(|phase| phase.time.end = phase.time.end.min(end));
        self.epilog = None;
    }
}

impl Phase {
    pub fn percent(&self) -> u8 {
        if let Doing::Work(percent) | Doing::Escaped(percent) = self.doing { percent } else { 0 }
    }
}

/// What `gpu` draws in `time`: 100 W, and 200 W more when it is fully busy.
pub fn joules<'a>(runs: impl IntoIterator<Item = &'a Run>, gpu: usize, time: &Range<u64>) -> f64 {
    let of_run = |run: &Run| {
        let work = run.phases.iter().map(|it| overlap(&it.time, time) * u64::from(it.percent()));
        2.0 * run.scale() * work.sum::<u64>() as f64
    };
    let of_work: f64 = runs.into_iter().filter(|run| run.gpu() == gpu).map(of_run).sum();
    (100.0 * (time.end - time.start) as f64 + of_work) / 1000.0
}

pub fn overlap(one: &Range<u64>, other: &Range<u64>) -> u64 {
    one.end.min(other.end).saturating_sub(one.start.max(other.start))
}

/// Once in so many `times` it is up to `most`, and otherwise 0.
fn sometimes(random: &mut Rng, times: u8, most: u64) -> u64 {
    if random.u8(..times) == 0 { random.u64(..most) } else { 0 }
}
