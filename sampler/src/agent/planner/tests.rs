use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const STEP: Needs = Needs { period: Some(Duration::from_secs(8)), meters: false };
const RECORDED: Needs = Needs { period: Some(Duration::from_secs(1)), meters: true };

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn id(pid: u32) -> ProcessId {
    ProcessId { pid, started: 1 }
}

/// A planner, and a driver whose attempts take `takes` and end in `outcome`.
struct Node {
    planner: Planner,
    now: Duration,
    takes: Duration,
    outcome: Outcome,
    attempt_ends: Option<Duration>,
    actions: Vec<(Duration, Action)>,
}

impl Node {
    fn with(callers: u32, needs: Needs) -> Self {
        let mut planner = Planner::default();
        (0..callers).for_each(|pid| planner.join(id(pid), needs));
        let (now, attempt_ends, actions) = Default::default();
        Self { planner, now, takes: ms(10), outcome: Outcome::Sampled, attempt_ends, actions }
    }

    fn run(&mut self, length: Duration) {
        let end = self.now + length;
        loop {
            if self.attempt_ends.take_if(|at| *at <= self.now).is_some() {
                self.planner.attempted(self.outcome, self.now);
            }
            let action = self.planner.next(self.now);
            match action {
                Action::Answer(_) => {}
                Action::Sample { .. } => {
                    assert_eq!(self.attempt_ends.replace(self.now + self.takes), None)
                }
                Action::Release => {
                    self.attempt_ends = None;
                    self.planner.released(true, self.now);
                }
                Action::Rest | Action::WaitUntil(_) if self.now == end => return,
                Action::Rest => self.now = end,
                Action::WaitUntil(at) => {
                    self.now = [at, self.attempt_ends].into_iter().flatten().fold(end, Ord::min);
                    continue;
                }
            }
            self.actions.push((self.now, action));
        }
    }

    fn times(&self, is_meant: impl Fn(&Action) -> bool) -> Vec<u128> {
        self.actions.iter().filter(|(_, it)| is_meant(it)).map(|(at, _)| at.as_millis()).collect()
    }

    fn samples(&self) -> usize {
        self.times(|action| matches!(action, Action::Sample { .. })).len()
    }

    /// How long the poll waits for its answer.
    fn poll(&mut self, pid: u32, meters: bool, patience: Patience) -> Duration {
        let (asked, before) = (self.now, self.actions.len());
        self.planner.poll(id(pid), meters, patience, asked);
        self.run(Duration::ZERO);
        while !self.actions[before..].iter().any(|(_, it)| *it == Action::Answer(id(pid))) {
            self.run(ms(1));
        }
        self.now - asked
    }
}

#[test]
fn recorded_steps_cost_the_same_samples_however_many_poll() {
    let samples = [1, 64].map(|steps| {
        let mut node = Node::with(steps, RECORDED);
        node.run(ms(100));
        for turn in 0..640 {
            assert_eq!(node.poll(turn % steps, false, Patience::Brief), ms(0));
            node.run(ms(15));
        }
        node.samples()
    });
    assert_eq!(samples, [10, 10]);
}

#[test]
fn a_poll_waits_for_a_quick_driver_once_for_a_hung_one_and_never_for_a_slow_one() {
    let mut node = Node::with(2, STEP);
    node.run(ms(2000));
    assert_eq!(node.poll(0, false, Patience::Brief), ms(10));
    assert_eq!(node.poll(1, false, Patience::Brief), ms(0));
    node.takes = ms(5000);
    node.run(ms(1000));
    assert_eq!(node.poll(0, false, Patience::Brief), POLL_WAIT);
    assert_eq!(node.poll(1, false, Patience::Brief), ms(0));
    node.run(ms(6000));
    assert_eq!(node.poll(0, false, Patience::Brief), ms(0));
}

#[test]
fn only_a_patient_poll_waits_for_the_driver_to_start_and_for_meters() {
    let mut node = Node::with(2, STEP);
    node.takes = ms(3000);
    assert_eq!(node.poll(0, false, Patience::None), ms(0));
    assert_eq!(node.poll(1, true, Patience::Full), ms(6000));
}

#[test]
fn a_disabled_client_is_rearmed_after_waits_that_double_to_ten_minutes() {
    let mut node = Node::with(1, STEP);
    (node.outcome, node.takes) = (Outcome::Disabled, ms(0));
    let rearms = |node: &Node| node.times(|it| matches!(it, Action::Sample { rearm: Some(_), .. }));
    node.run(ms(1_900_000));
    assert_eq!(rearms(&node), [10, 30, 70, 150, 310, 630, 1230, 1830].map(|s| s * 1000));

    node.actions.clear();
    node.planner.rearm(node.now);
    node.run(ms(11_000));
    assert_eq!(rearms(&node), [1_900_000, 1_910_000]);
}

#[test]
fn a_healthy_spell_makes_the_next_rearm_quick_again() {
    let mut node = Node::with(1, RECORDED);
    (node.outcome, node.takes) = (Outcome::Disabled, ms(0));
    node.run(ms(100_000));
    node.outcome = Outcome::Sampled;
    node.run(ms(900_000));
    node.outcome = Outcome::Disabled;
    node.actions.clear();
    node.run(ms(12_000));
    assert_eq!(node.times(|it| matches!(it, Action::Sample { rearm: Some(_), .. })), [1_011_000]);
}

#[test]
fn the_driver_is_released_soon_after_the_last_caller_even_while_it_hangs() {
    for (takes, released) in [(10, 6000), (10_000, 10_000), (3_600_000, 15_000)] {
        let mut node = Node::with(1, STEP);
        node.takes = ms(takes);
        node.run(ms(1000));
        node.planner.leave(id(0), node.now);
        node.run(ms(60_000));
        assert_eq!(node.times(|action| *action == Action::Release), [released]);
        assert_eq!((node.planner.next(node.now), node.samples()), (Action::Rest, 1));
    }
}

#[test]
fn the_agent_stays_while_a_sampler_is_stuck() {
    let mut planner = Planner::default();
    assert_eq!(planner.next(LINGER), Action::Release);
    planner.released(false, LINGER);
    assert_eq!(planner.next(LINGER), Action::WaitUntil(Some(2 * LINGER)));
}

#[test]
fn a_caller_that_is_switched_off_costs_no_sample() {
    let mut node = Node::with(1, Needs { period: None, meters: true });
    assert_eq!(node.poll(0, true, Patience::Full), ms(0));
    node.run(ms(60_000));
    assert_eq!(node.samples(), 0);

    // Nor does it keep the driver for which another has come.
    node.planner.join(id(1), STEP);
    node.run(ms(1000));
    node.planner.leave(id(1), node.now);
    node.run(LINGER);
    assert_eq!(node.actions.last(), Some(&(node.now, Action::Release)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn whatever_happens_a_steps_poll_is_answered_in_time_and_the_driver_is_not_flooded(
        events in prop::collection::vec((0..6_u8, 0..4_u32, 0..3000_u64), 0..60),
    ) {
        let mut node = Node::with(0, STEP);
        for (event, pid, time) in events {
            match event {
                0 => node.planner.join(id(pid), if time % 2 == 0 { STEP } else { RECORDED }),
                1 => node.planner.leave(id(pid), node.now),
                2 => node.takes = ms(time * u64::from(pid * pid)),
                3 => {
                    let retry = Outcome::RetryIn(SHORTEST_GAP + ms(time));
                    node.outcome = [Outcome::Sampled, Outcome::Off, Outcome::Disabled, retry][pid as usize];
                }
                4 if node.planner.callers.contains_key(&id(pid)) => {
                    prop_assert!(node.poll(pid, time % 2 == 0, Patience::Brief) <= POLL_WAIT);
                }
                _ => node.run(ms(time)),
            }
        }
        let usual = node.times(|it| matches!(it, Action::Sample { rearm: None, .. }));
        prop_assert!(usual.is_sorted_by(|a, b| b - a >= SHORTEST_GAP.as_millis()), "{usual:?}");
    }
}
