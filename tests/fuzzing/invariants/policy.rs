//! Under any order of events, the restart policy gives up when it must, and only then.

use std::time::Duration;

use gpu_sampler_client::policy::Policy;
use gpu_sampler_client::{Error, GpuId, Problem, ProblemKind};

const GPUS: usize = 8;
const MINUTE: Duration = Duration::from_secs(60);
const FIVE_MINUTES: Duration = Duration::from_secs(5 * 60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const STEPS_IN_MILLISECONDS: [u64; 8] =
    [1, 250, 1000, 60_000, 299_999, 300_000, 3_600_000, 100_000_000];

/// Each two bytes are an event and its argument.
pub fn check(input: &[u8]) -> usize {
    let mut node = Node::default();
    for pair in input.chunks_exact(2) {
        node.step(pair[0], pair[1]);
    }
    input.len() / 2
}

/// A policy, and the history that it is judged by.
#[derive(Default)]
struct Node {
    policy: Policy,
    now: Duration,
    disabled: bool,
    /// Since the driver last stopped listing each GPU.
    faults: [u32; GPUS],
    /// Faults since anything last worked.
    faults_in_a_row: u32,
    /// The last strike, or the last forgiveness.
    last_reckoning: Duration,
}

/// A fault can come before the driver has given a UUID.
fn gpu(argument: u8) -> GpuId {
    let index = u32::from(argument) % GPUS as u32;
    GpuId { index, uuid: (argument & 0x10 == 0).then(|| format!("GPU-{index}")) }
}

impl Node {
    fn step(&mut self, event: u8, argument: u8) {
        let (strikes, quarantined) = (self.policy.strikes(), self.policy.quarantined());
        match event % 8 {
            0 => self.now += Duration::from_millis(STEPS_IN_MILLISECONDS[argument as usize % 8]),
            1 => self.sampled(),
            // A disabled client has no sampler, so nothing else can happen to it.
            _ if self.disabled => {}
            2 => self.fault(None, argument & 0x20 != 0),
            3 => self.fault(Some(gpu(argument)), argument & 0x20 != 0),
            4 => self.unavailable(argument),
            5 => self.answered(&gpu(argument)),
            6 => self.policy.survived(self.now, &gpu(argument)),
            _ => self.listed(argument),
        }
        if matches!(event % 8, 0 | 4 | 6 | 7) {
            assert_eq!(self.policy.strikes(), strikes, "event {event} changed the strikes");
        }
        self.assert_permits();
        self.assert_blame(&quarantined);
    }

    fn fault(&mut self, gpu: Option<GpuId>, another_answered: bool) {
        let before = self.policy.strikes();
        let cause = Problem::new(ProblemKind::Crash, "a crash").on(gpu.clone());
        self.policy.fault(self.now, cause, another_answered);
        let after = self.policy.strikes();

        if let Some(gpu) = &gpu {
            self.faults[gpu.index as usize] += 1;
            assert!(self.policy.avoided().iter().any(|avoided| avoided.matches(gpu)));
        }
        if gpu.is_some() && another_answered {
            assert!(after <= before + 1, "one fault, several strikes");
            self.faults_in_a_row = 0;
        } else {
            assert_eq!(after, before + 1, "nothing excuses this fault");
            self.faults_in_a_row += 1;
        }
        if after > before {
            self.last_reckoning = self.now;
        }
        self.disabled = after >= 3;
        assert!(self.disabled || self.faults_in_a_row < 3, "restarting for ever");
    }

    fn unavailable(&mut self, argument: u8) {
        use ProblemKind::*;
        let passing = [DriverNotLoaded, VersionMismatch, DriverError, NoResources];
        let lasting = [NoLibrary, NoSampler, BadScenario];
        // Lasting causes end the story, so they are rare.
        self.disabled = argument >= 250;
        let kinds = if self.disabled { &lasting[..] } else { &passing };
        let kind = kinds[argument as usize % kinds.len()];

        let error = self.policy.unavailable(self.now, Problem::new(kind, "no driver"));
        assert_eq!(error.problem().kind, kind);
        assert_eq!(self.policy.permit(self.now, 0).as_ref(), Err(&error));
        if matches!(kind, DriverNotLoaded | VersionMismatch) {
            assert!(matches!(error, Error::Unavailable { retry_in: MINUTE, .. }), "{error:?}");
        }
    }

    fn answered(&mut self, gpu: &GpuId) {
        let before = self.policy.strikes();
        self.policy.answered(self.now, gpu);
        let others = self.policy.avoided().iter().any(|avoided| !avoided.matches(gpu));
        let after = self.policy.strikes();
        assert!(after == before || (after < before && others), "{before} strikes became {after}");
        self.faults_in_a_row = 0;
    }

    fn sampled(&mut self) {
        let before = self.policy.strikes();
        self.policy.sampled(self.now);
        if self.policy.strikes() != before {
            assert_eq!(self.policy.strikes() + 1, before);
            assert!(self.now - self.last_reckoning >= FIVE_MINUTES, "forgiven too soon");
            self.last_reckoning = self.now;
        }
        assert_eq!(self.policy.permit(self.now, 0).is_ok(), !self.disabled);
        self.faults_in_a_row = 0;
    }

    /// Each bit of `set` is a GPU.
    fn listed(&mut self, set: u8) {
        let (listed, gone): (Vec<u8>, _) = (0..GPUS as u8).partition(|index| set >> index & 1 == 1);
        self.policy.listed(&listed.into_iter().map(gpu).collect::<Vec<_>>());
        gone.into_iter().for_each(|index| self.faults[index as usize] = 0);
    }

    fn assert_permits(&self) {
        let permit = |wait, stuck| self.policy.permit(self.now + wait, stuck);
        assert!(permit(DAY, 2).is_err(), "a third sampler");
        assert_eq!(permit(Duration::ZERO, 1), permit(Duration::ZERO, 0));
        match permit(Duration::ZERO, 0) {
            Ok(()) => assert!(!self.disabled, "a disabled client came back"),
            Err(Error::Unavailable { retry_in, .. }) => {
                assert!(!self.disabled && retry_in <= MINUTE, "{retry_in:?}");
                assert!(permit(retry_in - Duration::from_nanos(1), 0).is_err());
                assert_eq!(permit(retry_in, 0), Ok(()), "the wait is longer than it said");
            }
            Err(Error::Disabled(_)) => assert!(self.disabled && permit(DAY * 365, 0).is_err()),
            Err(other) => panic!("{other:?}"),
        }
    }

    fn assert_blame(&self, quarantined_before: &[GpuId]) {
        let (avoided, quarantined) = (self.policy.avoided(), self.policy.quarantined());
        for index in 0..GPUS {
            let (gpu, faults) = (gpu(index as u8), self.faults[index]);
            let count = |gpus: &[GpuId]| gpus.iter().filter(|other| other.matches(&gpu)).count();
            let may_retry = |wait| self.policy.may_retry(&gpu, self.now + wait, 0);

            assert!(count(&avoided) <= usize::from(faults > 0), "{gpu} is avoided for nothing");
            assert!(count(&quarantined) <= count(&avoided));
            assert_eq!(self.policy.cause_of_quarantine(&gpu).is_some(), count(&avoided) == 1);
            assert!(may_retry(DAY), "{gpu} is never probed again");
            if count(&quarantined) == 0 {
                assert!(may_retry(Duration::ZERO), "{gpu} is held back without a quarantine");
            } else if count(quarantined_before) == 0 {
                assert!(faults > 1, "{gpu} is quarantined for a single fault");
                assert!(!may_retry(FIVE_MINUTES - Duration::from_nanos(1)), "{gpu} is let off");
            }
        }
    }
}
