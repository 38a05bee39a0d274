//! Takes a day through [`OpenJobs`], as the agent's loop does, with memory in the place of its files.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpu_sampler_accounting::{Census, Problem, ProblemKind};
use gpu_sampler_records::{Record, State};

use super::idleness::{self, Finding};
use super::node::{EPOCH, Node};
use super::world::{Day, Fault, Run};
use crate::agent::accounts::life::{Fact, Task};
use crate::agent::accounts::open_jobs::OpenJobs;
use crate::agent::accounts::owners::Owners;
use crate::running::{JobState, Key};
use crate::slurm::job::Ending;

/// Long enough for the controller to be asked about a job that has had no Epilog.
const AFTERMATH: u64 = 330_000;

/// The last record of each run, by its id and its count of restarts.
pub type Records = BTreeMap<(u32, u32), Record>;

/// What a restart of the agent loses.
#[derive(Default)]
struct Agent {
    jobs: OpenJobs,
    census: Census,
    owners: Owners,
}

/// What a reboot loses.
#[derive(Default)]
struct RunFolder<'a> {
    notices: BTreeMap<Key, &'a Run>,
    ends: BTreeMap<Key, Duration>,
    states: BTreeMap<Key, String>,
}

/// Also returns what a sweep finds at every half minute.
pub fn records(day: &Day) -> (Records, Vec<Finding>) {
    let (mut live, mut findings) = (Vec::new(), Vec::new());
    let mut node = Node { day, runs: Vec::new(), now: 0, booted: 0, joules: [1e6; 4] };
    let (mut agent, mut folder, mut records) = <(Agent, RunFolder, Records)>::default();
    let hooks = day.runs.iter().flat_map(|run| [run.prolog, run.epilog]).flatten();
    let times: BTreeSet<u64> = (370..day.length + AFTERMATH).step_by(1000).chain(hooks).collect();
    for now in times {
        node.advance(now);
        if now % 30_000 == 12_370 {
            findings.extend(idleness::sweep(&node, live.clone()));
        }
        if day.has(Fault::Reboot, now) {
            (agent, folder, node.booted) = (Agent::default(), RunFolder::default(), now);
            continue;
        }
        folder.run_hooks(&node);
        if day.has(Fault::AgentDown, now) || folder.notices.is_empty() {
            agent = Agent::default();
        } else {
            agent.read_notices(&folder, &node);
            agent.charge(&folder, &node);
            agent.do_tasks(&mut folder, &node, &mut records);
            if now % 30_000 == 370 {
                let running = agent.jobs.0.values().filter(|it| !it.state.has_ended());
                live = running.map(|it| it.state.record(State::Running, node.moment())).collect();
            }
        }
    }
    (records, findings)
}

impl<'a> RunFolder<'a> {
    fn run_hooks(&mut self, node: &Node<'a>) {
        for run in &node.day.runs {
            if run.prolog == Some(node.now) {
                self.notices.insert((run.id, run.time.start), run);
            }
            let latest = || self.notices.iter().rfind(|(key, _)| key.0 == run.id);
            if run.epilog == Some(node.now)
                && let Some((key, noticed)) = latest()
            {
                let [started, ended] =
                    [run.time.start, run.time.end].map(|it| Some(EPOCH + it / 1000));
                let now = node.moment().since_boot;
                if let Some(at) = (Ending { started, ended }).time_for(&node.notice(noticed), now) {
                    self.ends.entry(*key).or_insert(at);
                }
            }
        }
    }
}

impl Agent {
    fn read_notices(&mut self, folder: &RunFolder, node: &Node) {
        let now = node.moment();
        for (&key, run) in &folder.notices {
            if !self.jobs.0.contains_key(&key) {
                let saved = folder.states.get(&key).map(|it| serde_json::from_str(it).unwrap());
                let state = saved.unwrap_or_else(|| JobState::new(node.notice(run), now));
                self.jobs.open(key, state, now.since_boot);
            }
            if let Some(at) = folder.ends.get(&key) {
                self.jobs.tell(key, Fact::Epilog(*at), now);
            } else if folder.notices.keys().any(|next| next.0 == key.0 && *next > key) {
                self.jobs.tell(key, Fact::Gone, now);
            }
        }
    }

    fn charge(&mut self, folder: &RunFolder, node: &Node) {
        let now = node.moment().since_boot;
        for (key, run) in &folder.notices {
            if !self.jobs.0[key].state.has_ended() {
                self.jobs.see(*key, node.sight(run), now);
            }
        }
        if node.day.has(Fault::DriverDown, node.now) {
            return self.jobs.miss(&Problem::new(ProblemKind::Crash, "fault"), now);
        }
        let sample = node.sample();
        self.census = self.census.next(&sample, now, node);
        self.owners.update(&self.census, |lineage| Ok(node.tag_of(lineage[0].0)));
        self.jobs.charge(&sample, &self.census, &self.owners, now);
    }

    fn do_tasks(&mut self, folder: &mut RunFolder, node: &Node, records: &mut Records) {
        let now = node.moment();
        // Only the last one before a restart is ever read.
        let is_worth_saving = node.day.during(Fault::AgentDown, &(node.now..node.now + 3000));
        for (key, run) in folder.notices.clone() {
            while let Some(task) = self.jobs.next_task(key, now) {
                let state = &self.jobs.0[&key].state;
                let mut post = |it| records.insert((run.id, run.restarts), state.record(it, now));
                match task {
                    Task::AskForDevices => {
                        self.jobs.take_grants(key, node.grants(run), now.since_boot)
                    }
                    Task::Ask => self.jobs.hear(key, node.standing(run), now),
                    Task::Save if is_worth_saving => {
                        folder.states.insert(key, serde_json::to_string(state).unwrap());
                    }
                    Task::Save | Task::Confirm => {}
                    Task::Post => _ = post(State::Running),
                    Task::Close { .. } => {
                        post(State::Ended);
                        self.jobs.tell(key, Fact::Stored, now);
                    }
                    Task::Forget => {
                        self.jobs.0.remove(&key);
                        folder.notices.remove(&key);
                    }
                }
            }
        }
    }
}
