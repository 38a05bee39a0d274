use super::*;

const NOW: Duration = Duration::ZERO;

fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

fn gpu(index: u32) -> GpuId {
    GpuId { index, uuid: Some(format!("GPU-{index}")) }
}

fn crash(on: Option<u32>) -> Problem {
    Problem::new(ProblemKind::Crash, "crash").on(on.map(gpu))
}

fn wait(policy: &Policy, now: Duration) -> Option<Duration> {
    match policy.permit(now, 0) {
        Ok(()) => Some(Duration::ZERO),
        Err(Error::Unavailable { retry_in, .. }) => Some(retry_in),
        Err(_) => None,
    }
}

#[test]
fn the_first_respawn_is_at_once_the_second_waits_and_the_third_strike_is_final() {
    let mut policy = Policy::default();
    let waits = [(); 3].map(|()| {
        policy.fault(NOW, crash(None), false);
        wait(&policy, NOW)
    });
    assert_eq!(waits, [Some(Duration::ZERO), Some(FIRST_BACKOFF), None]);
    policy.sampled(minutes(1000));
    assert_eq!(wait(&policy, minutes(2000)), None);
}

#[test]
fn five_healthy_minutes_forgive_one_strike() {
    let mut policy = Policy::default();
    (0..2).for_each(|_| policy.fault(NOW, crash(None), false));
    let strikes = [1, 5, 6, 10, 11].map(|minute| {
        policy.sampled(minutes(minute));
        policy.strikes()
    });
    assert_eq!(strikes, [2, 2, 1, 1, 0]);
}

#[test]
fn time_between_slow_failures_forgives_nothing() {
    let mut policy = Policy::default();
    for hour in 0..3 {
        policy.sampled(minutes(60 * hour));
        policy.fault(minutes(60 * hour + 30), crash(None), false);
    }
    assert_eq!(wait(&policy, minutes(999)), None);
}

#[test]
fn a_missing_driver_is_retried_each_minute_and_a_missing_library_never() {
    use ProblemKind::*;
    for (kind, expected) in [
        (DriverNotLoaded, Some(minutes(1))),
        (VersionMismatch, Some(minutes(1))),
        (DriverError, Some(minutes(1))),
        (NoLibrary, None),
        (NoSampler, None),
    ] {
        let mut policy = Policy::default();
        (0..100).for_each(|_| _ = policy.unavailable(NOW, Problem::new(kind, "")));
        assert_eq!((wait(&policy, NOW), policy.strikes()), (expected, 0));
    }
}

#[test]
fn a_gpus_strike_is_taken_back_when_another_answers() {
    let mut policy = Policy::default();
    policy.fault(NOW, crash(Some(0)), false);
    policy.answered(NOW, &gpu(0));
    assert_eq!((policy.strikes(), policy.avoided()), (1, vec![gpu(0)]));
    policy.answered(NOW, &gpu(1));
    assert_eq!((policy.strikes(), policy.quarantined()), (0, vec![]));
    policy.survived(minutes(5), &gpu(0));
    assert_eq!(policy.avoided(), []);
}

#[test]
fn a_repeat_quarantines_and_each_failed_probe_doubles_the_wait() {
    let mut policy = Policy::default();
    policy.fault(NOW, crash(Some(1)), true);
    let mut probes = Vec::new();
    for minute in 0..80 {
        if policy.may_retry(&gpu(1), minutes(minute), 0) {
            probes.push(minute);
            policy.fault(minutes(minute), crash(Some(1)), true);
        }
    }
    assert_eq!(
        (probes, policy.strikes(), policy.quarantined()),
        (vec![0, 5, 15, 35, 75], 0, vec![gpu(1)])
    );
    policy.survived(minutes(155), &gpu(1));
    assert_eq!(policy.quarantined(), []);
}

#[test]
fn faults_from_many_gpus_are_the_drivers() {
    let mut policy = Policy::default();
    let faults = (0..64).take_while(|index| {
        policy.fault(NOW, crash(Some(*index)), true);
        wait(&policy, NOW).is_some()
    });
    assert_eq!(faults.count() + 1, EXCUSED_GPUS + STRIKES as usize);
}

#[test]
fn one_stuck_sampler_stops_retries_and_two_stop_everything_until_one_dies() {
    let mut policy = Policy::default();
    policy.fault(NOW, crash(Some(1)), true);
    assert_eq!([0, 1].map(|stuck| policy.may_retry(&gpu(1), NOW, stuck)), [true, false]);
    assert_eq!(policy.permit(NOW, 2).unwrap_err().problem().kind, ProblemKind::Stuck);
    assert_eq!(policy.permit(NOW, 1), Ok(()));
}
