//! The fold, on a clock of its own.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use std::time::Duration;

use super::*;
use crate::{Gpu, GpuStatus, Problem, ProblemKind, Process, Sample};

const SECOND: Duration = Duration::from_secs(1);

/// Pids below 100 are the job's. Each process is a pid, its memory and its SM use.
fn gpu(index: u32, processes: &[(u32, Option<u64>, Option<u8>)]) -> Gpu {
    let process = |&(pid, memory_bytes, sm_percent): &(u32, _, _)| {
        let mut process = Process::default();
        (process.pid, process.memory_bytes, process.sm_percent) = (pid, memory_bytes, sm_percent);
        process.kinds.compute = true;
        process
    };
    let mut gpu = Gpu::default();
    (gpu.index, gpu.uuid, gpu.window_milliseconds) = (index, Some(format!("GPU-{index}")), 1000);
    let mut processes: Vec<Process> = processes.iter().map(process).collect();
    processes.sort_by_key(|process| process.pid);
    (gpu.processes, gpu.unlisted_processes) = (Some(processes), Some(Vec::new()));
    gpu
}

fn busy(index: u32, memory: u64, sm: u8) -> Gpu {
    gpu(index, &[(1, Some(memory), Some(sm))])
}

fn lost(index: u32) -> Gpu {
    let mut gpu = gpu(index, &[]);
    (gpu.status, gpu.processes, gpu.window_milliseconds) = (GpuStatus::Lost, None, 0);
    gpu
}

fn hung(index: u32) -> Gpu {
    let mut gpu = lost(index);
    gpu.status = GpuStatus::Quarantined;
    gpu
}

fn metered(joules: Option<u64>, watts: Option<u32>) -> Vec<Gpu> {
    let mut gpu = busy(0, 1, 1);
    (gpu.energy_millijoules, gpu.power_milliwatts) =
        (joules.map(|j| j * 1000), watts.map(|w| w * 1000));
    vec![gpu]
}

#[derive(Default)]
struct Run {
    ledger: Ledger,
    now: Duration,
}

impl Run {
    /// One sample a second.
    fn of(samples: impl IntoIterator<Item = Vec<Gpu>>) -> Self {
        samples.into_iter().fold(Self::default(), |mut run, gpus| {
            run.sample(SECOND, gpus);
            run
        })
    }

    fn sample(&mut self, after: Duration, gpus: Vec<Gpu>) {
        let pids =
            gpus.iter().flat_map(|gpu| gpu.processes.iter().flatten()).map(|process| process.pid);
        let own = pids.filter(|pid| *pid < 100).map(|pid| (pid, Fate::Living)).collect();
        let claim = Claim { own, ..Claim::default() };
        let mut sample = Sample::default();
        (sample.gpus, self.now) = (gpus, self.now + after);
        let evidence = Evidence { sample: &sample, census: &Census::default(), claim: &claim };
        self.ledger.add(self.now, evidence, SECOND);
    }

    fn crash(&mut self, after: Duration) {
        self.now += after;
        self.ledger.miss(self.now, Problem::new(ProblemKind::Crash, "crash"));
    }

    fn totals(&self) -> Totals {
        self.ledger.totals(self.now)
    }
}

#[test]
fn the_peak_is_the_peak_of_the_sum_and_use_adds_across_gpus() {
    let totals =
        Run::of([vec![busy(0, 10, 100), busy(1, 1, 0)], vec![busy(0, 2, 50), busy(1, 7, 50)]])
            .totals();
    let peaks: Vec<_> = totals.gpus.iter().map(|gpu| gpu.usage.memory_peak_bytes).collect();
    assert_eq!((totals.usage.memory_peak_bytes, peaks), (Some(11), vec![Some(10), Some(7)]));
    assert_eq!(
        (totals.usage.memory_mean_bytes, totals.usage.sm_mean_percent),
        (Some(10), Some(100.0))
    );
    assert_eq!(
        (totals.usage.coverage, totals.usage.idle_seconds, totals.gpus[1].usage.idle_seconds),
        (1.0, Some(0.0), Some(1.0))
    );
    assert_eq!(totals.problems, []);
}

#[test]
fn means_are_weighted_by_time() {
    let mut run = Run::of([vec![busy(0, 8, 100)]]);
    let mut quiet = busy(0, 4, 0);
    quiet.window_milliseconds = 3000;
    run.sample(3 * SECOND, vec![quiet]);
    let usage = run.totals().usage;
    assert_eq!(
        (usage.memory_mean_bytes, usage.sm_mean_percent, usage.sm_seconds),
        (Some(5), Some(25.0), Some(1.0))
    );
}

#[test]
fn a_gap_lowers_coverage_and_never_becomes_zeros() {
    let mut run = Run::of(vec![vec![busy(0, 8, 80)]; 5]);
    run.crash(5 * SECOND);
    let Totals { usage, problems, sm_timeline, .. } = run.totals();
    assert_eq!(
        (usage.coverage, usage.sm_mean_percent, usage.memory_mean_bytes),
        (0.5, Some(80.0), Some(8))
    );
    assert_eq!((usage.idle_seconds, problems[0].kind), (Some(0.0), ProblemKind::Crash));
    assert_eq!(sm_timeline, [[Some(80.0); 20], [None; 20]].concat());
}

#[test]
fn a_sample_speaks_only_for_its_window_and_until_the_next_is_due() {
    let mut run = Run::default();
    run.sample(10 * SECOND, vec![busy(0, 8, 80)]);
    assert_eq!(
        (run.totals().usage.coverage, run.totals().problems[0].kind),
        (0.1, ProblemKind::Gap)
    );
    run.ledger.end(100 * SECOND);
    run.ledger.seal();
    assert_eq!(run.totals().usage.sm_measured_seconds, 2.25);
}

#[test]
fn the_sample_after_the_end_adds_its_share_of_energy_and_no_idle_time() {
    let mut run = Run::of([metered(Some(100), Some(30))]);
    run.ledger.end(2 * SECOND);
    let mut gone = metered(Some(160), Some(30));
    gone[0].processes = Some(vec![]);
    run.sample(2 * SECOND, gone);
    run.ledger.seal();
    let usage = run.totals().usage;
    assert_eq!(
        (usage.coverage, usage.idle_seconds, usage.energy_joules),
        (1.0, Some(0.0), Some(60.0))
    );
}

#[test]
fn samples_that_take_varying_time_leave_no_gap() {
    let mut run = Run::of([vec![busy(0, 8, 80)]]);
    for milliseconds in [1400, 600, 1400] {
        run.sample(Duration::from_millis(milliseconds), vec![busy(0, 8, 80)]);
    }
    assert_eq!(run.totals().usage.coverage, 1.0);
}

#[test]
fn a_counter_at_a_fifth_of_the_power_draw_is_a_problem() {
    let run =
        |joules: u64| Run::of((0..20).map(|second| metered(Some(second * joules), Some(250))));
    assert!(run(50).totals().problems[0].message.contains("disagrees"));
    assert_eq!(run(240).totals().problems, []);
}

#[test]
fn a_job_that_was_never_sampled_has_no_figures() {
    let mut run = Run::default();
    run.crash(SECOND);
    assert_eq!(run.totals().usage, Usage::default());
    assert_eq!(Run::of([vec![lost(0)]]).totals().usage, Usage::default());
}

#[test]
fn a_lost_or_unlisted_gpu_keeps_its_totals_and_the_jobs_later_time_is_not_covered() {
    for later in [vec![busy(0, 1, 40), lost(1)], vec![busy(0, 1, 40)]] {
        let totals = Run::of([vec![busy(0, 1, 40), busy(1, 2, 60)], later]).totals();
        let second = totals.gpus[1].usage;
        assert_eq!((totals.usage.coverage, totals.usage.sm_mean_percent), (0.5, Some(100.0)));
        assert_eq!(
            (second.coverage, second.memory_peak_bytes, second.sm_mean_percent),
            (0.5, Some(2), Some(60.0))
        );
        assert!(!totals.problems.is_empty());
    }
}

#[test]
fn another_gpus_failure_counts_only_while_it_could_be_the_jobs() {
    let mut run = Run::of([vec![busy(0, 1, 40), hung(1)]]);
    assert_eq!(run.totals().usage.coverage, 0.5);
    run.ledger.give(vec![], false);
    run.sample(SECOND, vec![busy(0, 1, 40), hung(1)]);
    assert_eq!(run.totals().usage.coverage, 0.5);
    run.ledger.give(vec!["GPU-0".into()], true);
    run.sample(SECOND, vec![busy(0, 1, 40), hung(1)]);
    run.sample(SECOND, vec![busy(0, 1, 40), hung(1)]);
    assert_eq!(run.totals().usage.coverage, 0.75);
}

#[test]
fn a_lost_gpu_costs_its_own_job_everything_and_the_others_nothing() {
    let beside = |first: Gpu| Run::of([vec![gpu(0, &[]), lost(1)], vec![first, lost(1)]]).totals();
    let healthy = beside(busy(0, 1, 40));
    assert_eq!((healthy.usage.coverage, healthy.problems), (1.0, vec![]));
    assert_eq!(beside(gpu(0, &[])).usage, Usage::default());
}

#[test]
fn idle_time_is_exact_wherever_samples_fall_in_a_burst() {
    for blurred in [[0, 80], [20, 60], [70, 10]] {
        let second_by_second = [0, 0, blurred[0], 80, 80, 80, blurred[1], 0, 0];
        let usage = Run::of(second_by_second.map(|sm| vec![busy(0, 1, sm)])).totals().usage;
        assert_eq!(usage.idle_seconds, Some(5.0), "{blurred:?}");
    }
    let uneven = Run::of([10, 90, 30, 60].map(|sm| vec![busy(0, 1, sm)]));
    assert_eq!(uneven.totals().usage.idle_seconds, Some(0.0));
}

#[test]
fn unknown_figures_stay_unknown_whatever_was_measured_before_the_job_began() {
    let usage = Run::of([vec![gpu(0, &[])], vec![gpu(0, &[(1, None, None)])]]).totals().usage;
    assert_eq!(usage, Usage { coverage: 1.0, ..Usage::default() });
    let usage =
        Run::of([vec![gpu(0, &[(1, None, Some(70)), (2, Some(5), Some(70))])]]).totals().usage;
    assert_eq!(
        (usage.memory_peak_bytes, usage.memory_mean_bytes, usage.sm_mean_percent),
        (Some(5), None, Some(100.0))
    );
}

#[test]
fn energy_survives_resets_glitches_and_a_missing_counter() {
    use EnergyMethod::{Counter, Power};
    let energy = |counters: &[Option<u64>]| {
        let totals = Run::of(counters.iter().map(|joules| metered(*joules, Some(7)))).totals();
        totals.usage.energy_joules.zip(totals.gpus[0].energy_method)
    };
    // The first second has no earlier reading, so it comes from the 7 W.
    assert_eq!(energy(&[Some(500)]), Some((7.0, Power)));
    assert_eq!(energy(&[Some(500), Some(600), Some(30), Some(50)]), Some((157.0, Counter)));
    assert_eq!(energy(&[Some(500), None, Some(600)]), Some((107.0, Counter)));
    assert_eq!(energy(&[Some(9000), Some(8999), Some(9006)]), Some((21.0, Power)));
    assert_eq!(energy(&[None, None, None]), Some((21.0, Power)));
    assert_eq!(energy(&[Some(9_000_000), Some(0), Some(9_000_020)]), Some((21.0, Power)));
    // It stands still, and then goes on from there or catches up.
    assert_eq!(energy(&[Some(5), Some(5), Some(5), Some(12), Some(19)]), Some((35.0, Power)));
    assert_eq!(energy(&[Some(5), Some(5), Some(5), Some(26), Some(33)]), Some((35.0, Power)));
}

fn any_gpu() -> impl Strategy<Value = Gpu> {
    let process = (
        0..200_u32,
        prop::option::weighted(0.9, 0..1_u64 << 40),
        prop::option::weighted(0.9, 0..=100_u8),
    );
    let meters = (prop::option::of(0..5_000_000_u64), prop::option::of(0..700_000_u32));
    (0..4_u32, prop::collection::vec(process, 0..3), meters, 0..=12_000_u32, 0..8).prop_map(
        |(index, processes, (energy, power), window, luck)| {
            let mut gpu = gpu(index, &processes);
            (gpu.energy_millijoules, gpu.power_milliwatts, gpu.window_milliseconds) =
                (energy, power, window);
            if luck == 0 { lost(index) } else { gpu }
        },
    )
}

fn running_totals(totals: &Totals) -> Vec<(String, [Option<f64>; 4])> {
    let of = |u: &Usage| {
        [u.memory_peak_bytes.map(|b| b as f64), u.sm_seconds, u.idle_seconds, u.energy_joules]
    };
    totals
        .gpus
        .iter()
        .map(|gpu| (gpu.uuid.clone(), of(&gpu.usage)))
        .chain([("job".into(), of(&totals.usage))])
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(20113), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn totals_never_fall_and_coverage_is_a_share(
        steps in prop::collection::vec((0..20_000_u64, prop::option::weighted(0.8, prop::collection::vec(any_gpu(), 0..4))), 1..30),
    ) {
        let (mut run, mut highest) = (Run::default(), std::collections::BTreeMap::new());
        for (milliseconds, gpus) in steps {
            match gpus {
                Some(mut gpus) => {
                    gpus.sort_by_key(|gpu| gpu.index);
                    gpus.dedup_by_key(|gpu| gpu.index);
                    run.sample(Duration::from_millis(milliseconds), gpus);
                }
                None => run.crash(Duration::from_millis(milliseconds)),
            }
            let totals = run.totals();
            for (name, figures) in running_totals(&totals) {
                for (which, figure) in figures.into_iter().enumerate().filter_map(|(n, f)| Some((n, f?))) {
                    let before = highest.insert((name.clone(), which), figure).unwrap_or(0.0);
                    prop_assert!(figure >= before, "figure {which} of {name} fell from {before} to {figure}");
                }
            }
            for usage in totals.gpus.iter().map(|gpu| &gpu.usage).chain([&totals.usage]) {
                prop_assert!((0.0..=1.0).contains(&usage.coverage));
                prop_assert!(usage.sm_measured_seconds <= totals.elapsed_seconds + 1e-6);
                prop_assert!(usage.idle_seconds.unwrap_or(0.0) <= usage.sm_measured_seconds + 1e-6);
                prop_assert!(usage.memory_mean_bytes <= usage.memory_peak_bytes);
            }
            prop_assert!(totals.usage.coverage == 1.0 || !totals.problems.is_empty());
        }
    }
}

#[test]
fn a_longer_job_takes_no_more_memory() {
    // Every pid, GPU and problem is new. The debug text holds all that the ledger does.
    let mut run = Run::default();
    let mut entries_after = |samples: std::ops::Range<u32>| {
        for n in samples {
            let mut gpu = gpu(n, &[(n % 100, Some(1), None), (100 + n, None, None)]);
            gpu.index = n % 64;
            run.sample(SECOND, vec![gpu]);
        }
        format!("{:?}", run.ledger).matches(',').count()
    };
    assert_eq!(entries_after(0..512), entries_after(512..1024));
}

/// As in a container, where AMD's driver names the node's pids.
#[test]
fn a_real_drivers_pid_that_is_not_in_proc_is_not_taken_for_a_strangers() {
    const ABSENT: u32 = 1 << 22;
    let mut sample = Sample::default();
    (sample.source, sample.gpus) = (crate::Source::Amdgpu, vec![gpu(0, &[(ABSENT, None, None)])]);
    let census = Census::default().next(&sample, Duration::ZERO, &Linux::PLAIN);
    assert!(matches!(census.find(ABSENT), Some((Fate::Missed | Fate::Unknown, _))));
}
