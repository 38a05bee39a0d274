//! Reads from a sample what a job holds on one GPU or slice.

use crate::Process;
use crate::census::{Crowd, Fate};
use crate::holding::Holding;
use crate::members::Claim;
use crate::unit::Unit;

/// Below this, a GPU without processes may only be driving a screen.
const BUSY_PERCENT: u8 = 10;

const NO_MEMORY: &str = "does not give the memory of each of the job's processes";

/// What a scheduler has given the job of a GPU or slice.
#[derive(Clone, Copy, PartialEq)]
pub enum Tenure {
    /// Nothing, or there is no scheduler. Only its own processes count.
    None,
    /// A part of it, or perhaps all. A process of no job may be working for this one.
    Shared,
    /// All of it. A process of no job is working for this one.
    Alone,
}

pub struct Circumstances {
    pub crowd: Crowd,
    pub tenure: Tenure,
    /// Whether the job was on it at the sample before.
    pub was_present: bool,
    /// Whether the sampler has found use that it cannot explain.
    pub has_stray_use: bool,
    /// Whether the driver has ever listed a process of the job, which shows that its pids are ours.
    pub pids_match: bool,
}

/// What one GPU of a sample says about a job.
pub struct Finding {
    /// `None` if it cannot be told which processes are the job's.
    pub holding: Option<Holding>,
    pub has_strangers: bool,
    /// Whether the holding has figures that are not those of the job's own processes.
    pub is_of_device: bool,
    /// Why something is unknown, as the end of a sentence about the GPU.
    pub doubt: Option<&'static str>,
}

impl Finding {
    pub fn of(unit: Unit, claim: &Claim, circumstances: Circumstances) -> Self {
        if let Some(doubt) = why_unattributable(unit, claim, &circumstances) {
            return Self {
                holding: None,
                has_strangers: false,
                is_of_device: false,
                doubt: Some(doubt),
            };
        }
        let mut own = Sum::default();
        for (&pid, &fate) in &claim.own {
            unit.with_pid(pid).for_each(|process| own.add(process, fate));
        }
        let mut unowned = Sum::default();
        for (&pid, it) in claim.unowned.iter().filter(|_| circumstances.tenure != Tenure::None) {
            // A daemon that is older than the job and does no work is not there for the job.
            let counts = |process: &&Process| it.is_younger || process.sm_percent > Some(0);
            unit.with_pid(pid).filter(counts).for_each(|process| unowned.add(process, it.fate));
        }
        let is_alone = circumstances.tenure == Tenure::Alone;
        let living = own.living + if is_alone { unowned.living } else { 0 };
        let has_hidden_slices = unit.gpu.has_hidden_slices && unit.slice.is_none();
        let has_strangers = circumstances.crowd.living > living || has_hidden_slices;
        let mut finding = Self { holding: None, has_strangers, is_of_device: false, doubt: None };

        let mut holding = own.holding;
        if is_alone {
            holding = finding.alone(unit, holding, unowned.holding, &circumstances);
        } else if unit.has_only_device_use() {
            holding = finding.by_device(unit, holding, circumstances.was_present);
        } else {
            holding = finding.by_process(unit, holding, &circumstances);
        }
        if !is_alone && unowned.holding.present {
            holding.memory_complete = false;
            holding.sm_percent =
                holding.sm_percent.filter(|_| unowned.holding.sm_percent == Some(0));
            finding.doubt = Some(
                "was also used by a process of no job, such as a container or a detached program, which may \
                 have been this job's. Keep the work inside the job's steps, or ask for a whole GPU",
            );
        }
        if !holding.memory_complete {
            finding.doubt.get_or_insert(NO_MEMORY);
        }
        holding.sm_percent = holding.sm_percent.map(|sum| sum.min(100));
        Self { holding: Some(holding), ..finding }
    }

    fn by_process(
        &mut self,
        unit: Unit,
        mut holding: Holding,
        circumstances: &Circumstances,
    ) -> Holding {
        let Circumstances { crowd, was_present, has_stray_use, .. } = *circumstances;
        let may_have_left_work =
            was_present && !holding.present && unit.gpu.unlisted_processes.is_none();
        if crowd.has_unknown_work || (has_stray_use && holding.sm_percent == Some(0)) {
            self.doubt =
                Some("was used by a process that was never seen, and may have been the job's");
        } else if holding.sm_percent.is_none() || may_have_left_work {
            self.doubt = Some("does not give the SM use of each of the job's processes");
        }
        holding.sm_percent = holding.sm_percent.filter(|_| self.doubt.is_none());
        holding
    }

    /// The GPU's own utilisation is the job's while nobody else is on it. It lags, so it may still be
    /// high just after the job has left.
    fn by_device(&mut self, unit: Unit, mut holding: Holding, was_present: bool) -> Holding {
        let busy = unit.utilization_percent().filter(|_| !self.has_strangers);
        if holding.present {
            holding.sm_percent = busy.map(u32::from);
            if busy.is_none() {
                self.doubt = Some(
                    "is shared or partitioned, and its driver does not tell whose work it does",
                );
            }
        } else if !was_present && busy >= Some(BUSY_PERCENT) {
            holding.sm_percent = None;
            self.doubt = Some("may have been used by a process of the job that it does not list");
        }
        holding
    }

    /// All the work on a GPU that the job holds alone is its own, unless it is another job's.
    fn alone(
        &mut self,
        unit: Unit,
        own: Holding,
        unowned: Holding,
        circumstances: &Circumstances,
    ) -> Holding {
        let mut holding = own.plus(unowned);
        self.is_of_device = unowned.present;
        let has_rows = unit.gpu.unlisted_processes.is_some() && !unit.has_only_device_use();
        let is_unexplained = circumstances.has_stray_use && holding.sm_percent == Some(0);
        if has_rows && holding.sm_percent.is_some() && !is_unexplained {
            return holding;
        }
        let busy = unit.utilization_percent().filter(|_| !self.has_strangers);
        if holding.present || busy >= Some(BUSY_PERCENT) {
            self.is_of_device |= busy.is_some();
            holding.present = true;
            holding.sm_percent = busy.map(u32::from);
        } else if is_unexplained {
            holding.sm_percent = None;
        }
        if holding.sm_percent.is_none() {
            self.doubt =
                Some("is shared or partitioned, and its driver does not tell whose work it does");
        }
        holding
    }
}

fn why_unattributable(
    unit: Unit,
    claim: &Claim,
    circumstances: &Circumstances,
) -> Option<&'static str> {
    let Circumstances { crowd, tenure, pids_match, .. } = *circumstances;
    let has_unknown = crowd.has_unknown || (crowd.has_unmatched && !pids_match);
    let is_blind = claim.is_blind && unit.processes().next().is_some();
    let has_orphan = claim.doubtful.iter().any(|pid| unit.with_pid(*pid).next().is_some());
    if unit.gpu.processes.is_none() {
        Some("does not list its processes")
    } else if is_blind || (has_unknown && tenure != Tenure::Alone) {
        Some(
            "lists a process that cannot be looked up, so the job's use of it is unknown. In a \
             container, share the host's PID namespace",
        )
    } else if has_orphan && claim.is_scheduled {
        Some(
            "has a detached process, which may have been started by this step. Keep the work in the \
             foreground of a step, without setsid, nohup or a daemon",
        )
    } else if has_orphan {
        Some(
            "has a process that may be an orphan of the job. Make the job's root a subreaper, or \
             attach its cgroup",
        )
    } else {
        None
    }
}

/// What some processes hold together.
struct Sum {
    holding: Holding,
    /// How many of them the GPU lists.
    living: usize,
}

impl Default for Sum {
    fn default() -> Self {
        Self { holding: Holding::NOTHING, living: 0 }
    }
}

impl Sum {
    fn add(&mut self, process: &Process, fate: Fate) {
        let is_listed = process.kinds.names().next().is_some();
        self.living += usize::from(is_listed && fate.is_there());
        let memory = match (fate, is_listed) {
            (Fate::Living, _) => process.memory_bytes,
            (Fate::Exited, _) | (_, false) => Some(0),
            _ => process.memory_bytes,
        };
        let has_left = fate == Fate::Exited && process.sm_percent.unwrap_or(0) == 0;
        if !has_left {
            self.holding = self.holding.plus(Holding {
                present: true,
                memory_bytes: memory.unwrap_or(0),
                memory_complete: memory.is_some(),
                sm_percent: process.sm_percent.map(u32::from),
            });
        }
    }
}
