//! A node on which all is known: what each process did, and what went wrong when. Times are
//! milliseconds.

use std::ops::Range;

use fastrand::Rng;
use gpu_sampler_simulator::history::Work;

/// The job's root process, which is a child of `SHELL` and starts at `ROOT_STARTS`.
pub const ROOT: u32 = 50;
pub const SHELL: u32 = 40;
pub const ROOT_STARTS: u64 = 10_000;
/// No GPU is opened before this.
pub const BEGINNING: u64 = 20_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kin {
    Job,
    /// The job's too, but the first process has adopted it.
    Orphan,
    Stranger,
}

#[derive(Debug, Clone)]
pub struct Process {
    pub pid: u32,
    pub kin: Kin,
    pub gpu: usize,
    pub life: Range<u64>,
    pub bytes: u64,
    pub work: Vec<Work>,
}

#[derive(Debug, Clone)]
pub struct Gpu {
    /// Milliwatts at rest, and on top of those when fully busy.
    pub draw: [u32; 2],
    pub counter_step: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    DriverDown,
    HostStopped,
    OutOfDescriptors,
    Lost(usize),
    NoList(usize),
    RowsFail(usize),
    /// The call succeeds, and there are never any.
    NoRows(usize),
    NoCounter(usize),
    NoPower(usize),
    CounterStalls(usize),
    CounterIsReset(usize),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    Tree,
    Cgroup,
}

#[derive(Debug, Clone)]
pub struct World {
    pub gpus: Vec<Gpu>,
    pub processes: Vec<Process>,
    pub faults: Vec<(Fault, Range<u64>)>,
    /// From attaching to finishing.
    pub job: Range<u64>,
    pub rule: Rule,
    /// The job is told that it has these GPUs.
    pub given: Option<Vec<usize>>,
    pub interval: u64,
    /// How long a sample takes.
    pub latency: u64,
}

/// As likely to be short as to be long.
fn length(rng: &mut Rng, shortest: u64, longest: u64) -> u64 {
    (shortest as f64 * (longest as f64 / shortest as f64).powf(rng.f64())) as u64
}

impl World {
    /// One healthy GPU that draws a steady 250 W, and a job of this `length`.
    pub fn plain(length: u64, interval: u64) -> Self {
        Self {
            gpus: vec![Gpu { draw: [250_000, 0], counter_step: 100 }],
            processes: Vec::new(),
            faults: Vec::new(),
            job: BEGINNING + 30..BEGINNING + 30 + length,
            rule: Rule::Tree,
            given: None,
            interval,
            latency: 3,
        }
    }

    /// Adds a process with 1 GiB. All times count from the job's start.
    pub fn with(mut self, kin: Kin, gpu: usize, life: Range<u64>, bursts: &[Range<u64>]) -> Self {
        let (pid, start) = (100 + self.processes.len() as u32, self.job.start);
        let shifted = |time: &Range<u64>| start + time.start..start + time.end;
        let work = bursts.iter().map(|it| Work { pid, time: shifted(it), percent: 100 }).collect();
        self.processes.push(Process { pid, kin, gpu, life: shifted(&life), bytes: 1 << 30, work });
        self
    }

    pub fn generate(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let gpu = |rng: &mut Rng| Gpu {
            draw: [rng.u32(50_000..250_000), rng.u32(0..450_000) * u32::from(rng.bool())],
            counter_step: rng.u64(20..=250),
        };
        let (gpus, start) = (rng.usize(1..=4), BEGINNING + rng.u64(0..5000));
        let own = rng.usize(1..=gpus);
        let mut world = Self {
            gpus: (0..gpus).map(|_| gpu(rng)).collect(),
            processes: Vec::new(),
            faults: Vec::new(),
            job: start..start + length(rng, 150, 5000) * [1, 20][rng.usize(..2)],
            rule: [Rule::Tree, Rule::Cgroup][rng.usize(..2)],
            given: rng.bool().then(|| (0..own).collect()),
            interval: length(rng, 100, 60_000),
            latency: length(rng, 1, 50),
        };
        let shortest_life = [100, 1500][rng.usize(..2)];
        for gpu in 0..gpus {
            // Up to three lines of processes, each with a share of the GPU.
            let lines = rng.u32(0..=3);
            for _ in 0..lines {
                let kin = match rng.u8(..20) {
                    _ if gpu >= own => Kin::Stranger,
                    0 => Kin::Orphan,
                    1..5 => Kin::Stranger,
                    _ => Kin::Job,
                };
                world.add_line(rng, (kin, gpu), shortest_life, 100 / lines);
            }
        }
        for _ in 0..rng.usize(0..=3) * rng.usize(..2) {
            world.add_fault(rng);
        }
        world
    }

    /// Processes that follow one another.
    fn add_line(&mut self, rng: &mut Rng, (kin, gpu): (Kin, usize), shortest_life: u64, most: u32) {
        let mut time = BEGINNING + rng.u64(0..8000);
        while time < self.job.end + 1000 {
            let (pid, life) = (
                100 + self.processes.len() as u32,
                time..time + length(rng, shortest_life, 80_000),
            );
            let (mut work, pace) = (Vec::new(), length(rng, 300, 20_000));
            while time < life.end {
                let burst = time..life.end.min(time + length(rng, pace / 3, pace));
                time = burst.end + length(rng, pace / 3, pace) * u64::from(rng.u8(..4) > 0);
                work.push(Work { pid, time: burst, percent: rng.u32(10..=most) });
            }
            time = life.end + length(rng, 1, 10_000);
            self.processes.push(Process {
                pid,
                kin,
                gpu,
                life,
                bytes: rng.u64(1..=20) << 30,
                work,
            });
        }
    }

    fn add_fault(&mut self, rng: &mut Rng) {
        use Fault::*;
        let gpu = rng.usize(..self.gpus.len());
        let of_gpu =
            [Lost, NoList, RowsFail, NoRows, NoCounter, NoPower, CounterStalls, CounterIsReset];
        let all = of_gpu.map(|fault| fault(gpu)).into_iter().chain([
            DriverDown,
            HostStopped,
            OutOfDescriptors,
        ]);
        let fault = rng.choice(all.collect::<Vec<_>>()).unwrap();
        let start = rng.u64(self.job.start - 1000..self.job.end);
        let time = match fault {
            NoRows(_) => 0..u64::MAX,
            Lost(_) | CounterIsReset(_) => start..u64::MAX,
            NoCounter(_) | NoPower(_) | CounterStalls(_) if rng.bool() => 0..u64::MAX,
            _ => start..start + length(rng, 200, 30_000),
        };
        if let Lost(_) = fault {
            let on_it = self.processes.iter_mut().filter(|process| process.gpu == gpu);
            on_it.for_each(|process| process.work.retain(|work| work.time.end <= start));
        }
        // One at a time for a counter, so that what it reads is defined.
        if !self.faults.iter().any(|(other, _)| *other == fault) {
            self.faults.push((fault, time));
        }
    }

    pub fn time_of(&self, fault: Fault) -> Option<Range<u64>> {
        self.faults.iter().find(|(other, _)| *other == fault).map(|(_, time)| time.clone())
    }

    pub fn has(&self, fault: Fault, now: u64) -> bool {
        self.time_of(fault).is_some_and(|time| time.contains(&now))
    }

    pub fn work_on(&self, gpu: usize) -> Vec<Work> {
        let on_it = self.processes.iter().filter(|process| process.gpu == gpu);
        on_it.flat_map(|process| process.work.clone()).collect()
    }
}
