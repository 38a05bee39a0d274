use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const HOUR: u64 = 3600;

/// A job, and a node around it that carries out its tasks once a second.
struct Node {
    life: Life,
    second: u64,
    /// What the controller says about it. With `None`, each question is lost.
    controller: Option<Verdict>,
    presence: Presence,
    outbox_works: bool,
    tasks: Vec<(u64, Task)>,
}

impl Node {
    fn new(awaits_devices: bool) -> Self {
        Self {
            life: Life::new(awaits_devices, false, Duration::ZERO, Duration::ZERO),
            second: 0,
            controller: Some(Verdict::Lives),
            presence: Presence::Running,
            outbox_works: true,
            tasks: Vec::new(),
        }
    }

    fn now(&self) -> Duration {
        Duration::from_secs(self.second)
    }

    fn tell(&mut self, fact: Fact) {
        self.life.learn(fact, self.now());
        self.work();
    }

    fn is_forgotten(&self) -> bool {
        self.tasks.last().is_some_and(|(_, task)| *task == Task::Forget)
    }

    fn work(&mut self) {
        while !self.is_forgotten()
            && let Some(task) = self.life.next(self.now())
        {
            self.tasks.push((self.second, task));
            let answer = match task {
                Task::Ask => self.controller.map(Fact::Answered),
                Task::Close { .. } if self.outbox_works => Some(Fact::Stored),
                _ => None,
            };
            if let Some(fact) = answer {
                self.life.learn(fact, self.now());
            }
        }
    }

    fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.tell(Fact::Seen(self.presence));
            self.second += 1;
        }
    }

    fn times(&self, wanted: Task) -> Vec<u64> {
        self.tasks.iter().filter(|(_, task)| *task == wanted).map(|(second, _)| *second).collect()
    }

    fn closed(&self, ending: Ending) -> Vec<u64> {
        self.times(Task::Close { ending, is_first_try: true })
    }
}

#[test]
fn an_ordinary_job_costs_no_question_and_closes_at_its_last_reading() {
    let mut node = Node::new(false);
    node.wait(500);
    node.tell(Fact::Epilog(node.now()));
    assert!(!node.is_forgotten());
    node.tell(Fact::LastReading);
    assert_eq!(node.closed(Ending::Epilog), [500]);
    assert_eq!(node.times(Task::Post), [2, 4, 8, 16, 32, 64, 128, 248, 368, 488]);
    assert!(node.is_forgotten() && node.times(Task::AskForDevices).is_empty());
    assert!(node.times(Task::Ask).is_empty());
}

#[test]
fn a_job_whose_processes_stop_is_asked_about_at_once_and_again_when_they_go_on() {
    let mut node = Node::new(false);
    node.wait(10);
    node.presence = Presence::Stopped;
    node.wait(20);
    node.presence = Presence::Running;
    node.wait(500);
    assert_eq!(node.times(Task::Ask), [10, 70]);
}

#[test]
fn a_job_that_ends_before_the_controller_has_vouched_for_it_costs_a_last_question() {
    let mut node = Node::new(false);
    node.presence = Presence::Absent;
    node.wait(10);
    node.tell(Fact::Epilog(node.now()));
    node.wait(10);
    assert_eq!((node.times(Task::Ask), node.closed(Ending::Epilog)), (vec![10], vec![14]));
}

#[test]
fn a_driver_that_gives_no_last_reading_delays_the_record_only_a_little() {
    let mut node = Node::new(false);
    node.tell(Fact::Epilog(node.now()));
    node.wait(10);
    assert_eq!(node.closed(Ending::Epilog), [4]);
}

#[test]
fn a_job_whose_epilog_never_runs_ends_when_it_was_last_confirmed() {
    let mut node = Node::new(false);
    node.wait(50);
    node.presence = Presence::Absent;
    node.controller = Some(Verdict::Over);
    node.wait(50);
    assert_eq!(node.times(Task::Confirm).last(), Some(&49));
    assert_eq!(node.closed(Ending::Unseen), [70]);
}

#[test]
fn a_silent_controller_puts_a_job_in_doubt_and_ends_it_after_an_hour() {
    let mut node = Node::new(false);
    node.controller = Some(Verdict::NoAnswer);
    node.presence = Presence::Absent;
    node.wait(21);
    assert!(node.life.is_doubted());
    node.tell(Fact::Seen(Presence::Running));
    assert!(!node.life.is_doubted());
    node.wait(2 * HOUR);
    assert_eq!(node.closed(Ending::Unseen), [80 + HOUR + 1]);
}

#[test]
fn a_rival_brings_a_question_at_once_and_no_second_one() {
    let mut node = Node::new(false);
    node.presence = Presence::Absent;
    for _ in 0..30 {
        node.wait(1);
        node.tell(Fact::Rival);
    }
    assert_eq!(node.times(Task::Ask), [1]);
}

#[test]
fn a_short_job_waits_for_the_answer_about_its_gpus() {
    let mut node = Node::new(true);
    node.tell(Fact::Epilog(node.now()));
    node.wait(10);
    assert!(!node.is_forgotten());
    node.tell(Fact::Devices { are_known: true });
    assert_eq!((node.times(Task::AskForDevices), node.closed(Ending::Epilog)), (vec![0], vec![10]));
}

#[test]
fn a_job_stays_until_the_outbox_has_taken_its_last_record() {
    let mut node = Node::new(false);
    node.outbox_works = false;
    node.tell(Fact::Epilog(node.now()));
    node.wait(600);
    assert!(!node.is_forgotten());
    node.outbox_works = true;
    node.wait(61);
    assert!(node.is_forgotten());
}

fn facts() -> impl Strategy<Value = Fact> {
    let answers = [Verdict::Lives, Verdict::Over, Verdict::NoAnswer].map(Fact::Answered);
    let sights = [Presence::Running, Presence::Stopped, Presence::Absent].map(Fact::Seen);
    let devices = [true, false].map(|are_known| Fact::Devices { are_known });
    let others = [Fact::LastReading, Fact::Rival, Fact::Gone];
    let epilog = Fact::Epilog(Duration::from_secs(30));
    proptest::sample::select([&answers[..], &sights, &devices, &others, &[epilog]].concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_comes_or_is_lost_a_job_gets_one_last_record_and_spares_the_controller(
        awaits_devices: bool,
        loses_questions: bool,
        history in proptest::collection::vec((0..90_u64, facts()), 0..20),
    ) {
        let mut node = Node::new(awaits_devices);
        node.controller = (!loses_questions).then_some(Verdict::Lives);
        for (pause, fact) in history {
            node.wait(pause);
            if let Fact::Seen(presence) = fact {
                node.presence = presence;
            }
            // Only a question that is under way can be answered.
            if !matches!(fact, Fact::Answered(_)) || node.life.answer_awaited_until.is_some() {
                node.tell(fact);
            }
        }
        (node.controller, node.presence) = (Some(Verdict::Over), Presence::Absent);
        node.wait(1000);

        let last: Vec<_> = node.tasks.iter().rev().take(2).map(|(_, task)| *task).collect();
        prop_assert!(matches!(last[..], [Task::Forget, Task::Close { .. }]), "{:?}", last);
        prop_assert_eq!(node.closed(Ending::Epilog).len() + node.closed(Ending::Unseen).len(), 1);
        let asked = node.times(Task::AskForDevices);
        prop_assert!(asked.windows(2).all(|pair| pair[1] - pair[0] >= 60), "{:?}", asked);
        // The last one may come at the job's end, whenever that is.
        let asked = node.times(Task::Ask);
        let is_spaced = asked.windows(2).rev().skip(1).all(|pair| pair[1] - pair[0] >= 60);
        prop_assert!(is_spaced, "{:?}", asked);
    }
}
