//! Who the pids of a sample are. Each is looked up once, however many jobs ask.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use gpu_sampler_protocol::limits;

use super::host::Host;
use crate::procfs::Stat;
use crate::unit::Unit;
use crate::{Gpu, Process, Sample, Source};

/// A bound on a walk that a job can make as long as it likes.
pub const MOST_ANCESTORS: usize = 4096;
/// A process's rows can turn up for as long as the driver keeps them.
const MEMORY: Duration = Duration::from_millis(limits::WINDOW_MILLISECONDS as u64 + 3000);

/// A pid and its start time, which no later process with that pid has.
pub type ProcessId = (u32, u64);

/// What has become of a pid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It runs.
    Living,
    /// It ran at the sample before, so it may have exited after the driver's answer.
    JustExited,
    /// It has exited.
    Exited,
    /// The driver still lists it, and another process has its pid by now.
    Replaced,
    /// It exists where we may not look, so it is another user's.
    Hidden,
    /// The driver goes on listing it, and there is no such process here.
    Unmatched,
    /// It was gone before it could be looked up, so it may have been anybody's.
    Missed,
    /// It cannot be looked up.
    Unknown,
}

impl Fate {
    /// Whether it counts as a process that is on its GPU now.
    pub(super) fn is_there(self) -> bool {
        matches!(self, Self::Living | Self::Hidden | Self::Unmatched)
    }
}

/// A process and its ancestors, as they were when it was first seen.
#[derive(Debug, Default)]
pub struct Lineage {
    /// Itself first.
    pub ids: Vec<ProcessId>,
    /// Whether they reach the first process.
    is_whole: bool,
    /// The start time and cgroups of the youngest one that may be an adopted orphan.
    pub adoptee: Option<(u64, Option<String>)>,
}

#[derive(Clone)]
struct Seen {
    fate: Fate,
    lineage: Arc<Lineage>,
    when: Duration,
}

/// What one GPU's processes mean for any job on it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Crowd {
    /// How many living processes it lists.
    pub living: usize,
    /// Whether it lists a process that may be anybody's.
    pub has_unknown: bool,
    /// Whether it lists a pid that no process here has.
    pub has_unmatched: bool,
    /// Whether a process that may be anybody's has worked on it.
    pub has_unknown_work: bool,
}

/// The pids of one sample, and of those shortly before it.
#[derive(Default)]
pub struct Census {
    taken: Option<Duration>,
    seen: BTreeMap<u32, Seen>,
    descendants: HashMap<ProcessId, Vec<u32>>,
    /// Sorted: a pid may be an orphan of any tree whose root started no later than this.
    strays: Vec<(u64, u32)>,
    /// Those that have exited, each with its parent's pid.
    pub(super) departed: Vec<(ProcessId, u32)>,
    /// By the UUID of each GPU and slice.
    crowds: BTreeMap<String, Crowd>,
}

impl Census {
    /// The census of the next sample. Take it as soon as that is complete.
    pub fn next(&self, sample: &Sample, now: Duration, host: &impl Host) -> Self {
        let pids_of = |list: fn(&Gpu) -> &Option<Vec<Process>>| -> BTreeSet<u32> {
            sample.gpus.iter().flat_map(list).flatten().map(|process| process.pid).collect()
        };
        let (listed, unlisted) =
            (pids_of(|gpu| &gpu.processes), pids_of(|gpu| &gpu.unlisted_processes));
        // The built-in simulator's pids are made up; a real driver's may be another namespace's.
        let if_absent = if sample.source == Source::Simulated && sample.driver.library.is_none() {
            Fate::Unmatched
        } else if host.shares_pids() {
            Fate::Missed
        } else {
            Fate::Unknown
        };
        let mut lookups = Lookups { host, ticks: host.ticks(), stats: HashMap::new(), if_absent };

        let mut next = Self { taken: Some(now), seen: self.seen.clone(), ..Self::default() };
        next.seen.retain(|_, seen| now.saturating_sub(seen.when) <= MEMORY);
        for &pid in listed.union(&unlisted) {
            let earlier = next.seen.remove(&pid);
            let is_unbroken = earlier.as_ref().is_some_and(|seen| Some(seen.when) == self.taken);
            let (mut fate, lineage) = lookups.follow(pid, earlier, is_unbroken);
            fate = match fate {
                // The driver goes on listing it, so it did not merely exit before our look.
                Fate::Missed if is_unbroken && listed.contains(&pid) => Fate::Unmatched,
                // It was gone when the first job began, and its rows have outlived it.
                Fate::Missed if self.taken.is_none() && !listed.contains(&pid) => Fate::Exited,
                fate => fate,
            };
            for ancestor in &lineage.ids {
                next.descendants.entry(*ancestor).or_default().push(pid);
            }
            if let (Fate::JustExited | Fate::Exited, [id, parent, ..]) =
                (fate, lineage.ids.as_slice())
            {
                next.departed.push((*id, parent.0));
            }
            // If its line of ancestors is broken, any root that is older than the break may be one.
            let broken_at = lineage.ids.last().filter(|_| !lineage.is_whole).map(|id| id.1);
            let adopted_at = lineage.adoptee.as_ref().map(|(started, _)| *started);
            next.strays.extend(adopted_at.max(broken_at).map(|started| (started, pid)));
            next.seen.insert(pid, Seen { fate, lineage, when: now });
        }
        next.strays.sort_unstable();
        for gpu in &sample.gpus {
            for unit in Unit::slices_of(gpu).chain([Unit::whole(gpu)]) {
                let crowd = next.count(unit);
                next.crowds.extend(unit.uuid().map(|uuid| (uuid.clone(), crowd)));
            }
        }
        next
    }

    /// The pids of this sample.
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.seen.iter().filter(|(_, seen)| Some(seen.when) == self.taken).map(|(pid, _)| *pid)
    }

    /// A pid of this sample.
    pub fn find(&self, pid: u32) -> Option<(Fate, &Lineage)> {
        let seen = self.seen.get(&pid).filter(|seen| Some(seen.when) == self.taken)?;
        Some((seen.fate, &seen.lineage))
    }

    /// Whether its rows may still turn up.
    pub fn remembers(&self, id: ProcessId) -> bool {
        self.seen.get(&id.0).is_some_and(|seen| seen.lineage.ids.first() == Some(&id))
    }

    /// The pids of this sample that are `root` or descend from it.
    pub fn descendants(&self, root: ProcessId) -> &[u32] {
        self.descendants.get(&root).map_or(&[], Vec::as_slice)
    }

    /// The pids of this sample whose line may have been cut off from a root that `started` then.
    pub(super) fn strays_since(&self, started: u64) -> impl Iterator<Item = u32> {
        self.strays.iter().rev().take_while(move |stray| stray.0 >= started).map(|stray| stray.1)
    }

    pub(super) fn crowd(&self, unit: Unit) -> Crowd {
        unit.uuid().and_then(|uuid| self.crowds.get(uuid)).copied().unwrap_or_default()
    }

    fn count(&self, unit: Unit) -> Crowd {
        let mut crowd = Crowd::default();
        for process in unit.processes() {
            let is_listed = process.kinds.names().next().is_some();
            match self.find(process.pid).map(|(fate, _)| fate) {
                // Its figures are those of all its clients, so they are nobody's.
                _ if process.kinds.mps_server => {}
                Some(fate) if fate.is_there() => {
                    crowd.living += usize::from(is_listed);
                    crowd.has_unmatched |= is_listed && fate == Fate::Unmatched;
                }
                Some(Fate::Unknown) if is_listed => crowd.has_unknown = true,
                Some(Fate::Unknown | Fate::Missed) => {
                    crowd.has_unknown_work |= process.sm_percent != Some(0)
                }
                _ => {}
            }
        }
        crowd
    }
}

impl Lineage {
    pub(super) fn is_broken(&self) -> bool {
        !self.is_whole
    }
}

struct Lookups<'a, H> {
    host: &'a H,
    ticks: u64,
    stats: HashMap<u32, Result<Option<Stat>, ErrorKind>>,
    /// The fate of a new pid that does not exist.
    if_absent: Fate,
}

impl<H: Host> Lookups<'_, H> {
    fn stat(&mut self, pid: u32) -> Result<Option<Stat>, ErrorKind> {
        *self.stats.entry(pid).or_insert_with(|| self.host.stat(pid).map_err(|error| error.kind()))
    }

    /// `is_unbroken` tells whether the sample before had this pid too.
    fn follow(
        &mut self,
        pid: u32,
        earlier: Option<Seen>,
        is_unbroken: bool,
    ) -> (Fate, Arc<Lineage>) {
        let (was, lineage) = earlier.map(|seen| (seen.fate, seen.lineage)).unzip();
        let lineage = lineage.unwrap_or_default();
        let started = lineage.ids.first().map(|id| id.1);
        let exited =
            if is_unbroken && was == Some(Fate::Living) { Fate::JustExited } else { Fate::Exited };
        match (self.stat(pid), started) {
            (Ok(Some(stat)), Some(started)) if stat.started == started && stat.has_exited => {
                (exited, lineage)
            }
            (Ok(Some(stat)), Some(started)) if stat.started == started && lineage.is_whole => {
                (Fate::Living, lineage)
            }
            (Ok(Some(stat)), Some(started)) if stat.started != started && is_unbroken => {
                (Fate::Replaced, lineage)
            }
            (Ok(Some(stat)), _) if stat.started <= self.ticks => {
                (if stat.has_exited { Fate::Exited } else { Fate::Living }, self.trace(pid).into())
            }
            (Ok(_), Some(_)) => (exited, lineage),
            (Ok(_), None) if was == Some(Fate::Exited) => (Fate::Exited, lineage),
            (Ok(_), None) if was == Some(Fate::Hidden) => (Fate::Hidden, lineage),
            (Ok(_), None) if was == Some(Fate::Unmatched) => (Fate::Unmatched, lineage),
            (Ok(_), None) => (self.if_absent, lineage),
            (Err(_), Some(_)) if was == Some(Fate::JustExited) => (Fate::Exited, lineage),
            (Err(_), Some(_)) => (was.unwrap_or(Fate::Unknown), lineage),
            (Err(ErrorKind::PermissionDenied), None) => (Fate::Hidden, lineage),
            (Err(_), None) => (Fate::Unknown, lineage),
        }
    }

    fn trace(&mut self, mut pid: u32) -> Lineage {
        let mut lineage = Lineage::default();
        let mut child: Option<(u32, Stat)> = None;
        while lineage.ids.len() < MOST_ANCESTORS {
            let stat = match self.stat(pid) {
                Ok(Some(stat)) if child.is_none_or(|(_, child)| stat.started <= child.started) => {
                    stat
                }
                // Another user's, so the line has left any job that we could attach.
                Err(ErrorKind::PermissionDenied) => return Lineage { is_whole: true, ..lineage },
                // An ancestor has exited under us. Its children have a new parent by the next sample.
                _ => break,
            };
            if let Some((child_pid, child)) = child.filter(|_| lineage.adoptee.is_none()) {
                // A child that was born to its parent shares its session, or leads a new one.
                let is_foreign = child.session != stat.session && child.session != child_pid;
                if (stat.parent == 0 || is_foreign) && !self.host.is_shepherd(child_pid) {
                    lineage.adoptee = Some((child.started, self.host.cgroups_of(child_pid).ok()));
                }
            }
            lineage.ids.push((pid, stat.started));
            if stat.parent == 0 {
                return Lineage { is_whole: true, ..lineage };
            }
            (child, pid) = (Some((pid, stat)), stat.parent);
        }
        lineage
    }
}
