//! Decides which processes of a census are one job's.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::census::{Census, Fate, ProcessId};
use super::host::{Host, Linux};
use super::kin::Kinship;
use super::unit::Unit;

/// Which processes make up a job.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Members {
    /// These processes, and never a later one with the same pid.
    Pids(Vec<u32>),
    /// This process and its descendants. Orphans stay among those only if it is a subreaper.
    Tree(u32),
    /// Every process in the cgroup (v1 or v2) with this folder, and in its children.
    Cgroup(PathBuf),
}

/// A job's part of one sample.
#[derive(Debug, Default)]
pub struct Claim {
    /// Its processes.
    pub own: BTreeMap<u32, Fate>,
    /// These may be its own too.
    pub doubtful: Vec<u32>,
    /// Whether a scheduler has started it, so that its user has no say in how it is followed.
    pub is_scheduled: bool,
    /// Where a scheduler runs: the processes that are of no job.
    pub unowned: BTreeMap<u32, Unowned>,
    /// Whether its processes could not be listed, so that any may be its own.
    pub is_blind: bool,
    /// Whether it was over before this sample, which is the first that its roster has seen.
    pub is_too_late: bool,
}

/// A process that is of no job, such as a container that a daemon has started.
#[derive(Debug, Clone, Copy)]
pub struct Unowned {
    /// What has become of it.
    pub fate: Fate,
    /// Whether it may have started after the job.
    pub is_younger: bool,
}

impl Claim {
    pub(super) fn is_on(&self, unit: Unit) -> bool {
        self.own.keys().any(|pid| unit.with_pid(*pid).next().is_some())
    }
}

/// Follows a job's [`Members`] from sample to sample.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Roster {
    rule: Rule,
    #[serde(skip)]
    has_seen_job: bool,
}

impl Roster {
    /// Fails if one of the processes does not exist.
    pub fn new(members: Members, host: &impl Host) -> io::Result<Self> {
        Ok(Self { rule: Rule::new(members, host)?, has_seen_job: false })
    }

    /// Costs as much as the job has processes, whatever else the node runs.
    pub fn claim(&mut self, census: &Census, host: &impl Host) -> Claim {
        let mut claim = self.rule.claim(census, host);
        claim.is_too_late = !self.has_seen_job && claim.own.is_empty() && self.rule.is_over(host);
        self.has_seen_job = !claim.is_too_late;
        claim
    }

    /// Looks up where its processes are now.
    pub fn kinship(&self, host: &impl Host) -> Kinship {
        match &self.rule {
            Rule::Pids(ids) => {
                Kinship::new(&ids.iter().map(|id| id.0).collect::<Vec<_>>(), false, None, host)
            }
            Rule::Tree { root, .. } => Kinship::new(&[root.0], true, None, host),
            Rule::Cgroup { folder, .. } => {
                let pids = Vec::from_iter(host.pids_in(folder.as_ref()).unwrap_or_default());
                Kinship::new(&pids, true, Some(folder.into()), host)
            }
        }
    }

    /// Whether its processes have ended, or its cgroup has been removed.
    pub(super) fn has_vanished(&self) -> bool {
        match &self.rule {
            Rule::Cgroup { folder, .. } => std::fs::exists(folder).is_ok_and(|exists| !exists),
            rule => rule.is_over(&Linux::PLAIN),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
enum Rule {
    Pids(BTreeSet<ProcessId>),
    Tree {
        root: ProcessId,
        /// Its orphans are in these cgroups. `None` if it adopts them itself.
        cgroups: Option<String>,
    },
    Cgroup {
        folder: OsString,
        /// Those that were in it, and whether they still were at the last look.
        members: BTreeMap<ProcessId, bool>,
    },
}

impl Rule {
    fn new(members: Members, host: &impl Host) -> io::Result<Self> {
        let identify = |pid| match host.stat(pid)? {
            Some(stat) => Ok((pid, stat.started)),
            None => Err(io::Error::new(ErrorKind::NotFound, format!("there is no process {pid}"))),
        };
        Ok(match members {
            Members::Pids(pids) => {
                Self::Pids(pids.into_iter().map(identify).collect::<Result<_, _>>()?)
            }
            Members::Tree(root) => {
                let adopts = root == std::process::id()
                    && rustix::process::child_subreaper().is_ok_and(|reaper| reaper.is_some());
                let cgroups = (!adopts).then(|| host.cgroups_of(root).unwrap_or_default());
                Self::Tree { root: identify(root)?, cgroups }
            }
            Members::Cgroup(folder) => Self::Cgroup {
                folder: std::path::absolute(folder)?.into(),
                members: BTreeMap::new(),
            },
        })
    }

    fn claim(&mut self, census: &Census, host: &impl Host) -> Claim {
        let mut claim = Claim::default();
        let mut own = |id: ProcessId| {
            let found = census.find(id.0).filter(|(_, lineage)| lineage.ids.first() == Some(&id));
            claim.own.extend(found.map(|(fate, _)| (id.0, fate)));
        };
        match self {
            Self::Pids(ids) => ids.iter().copied().for_each(own),
            Self::Tree { root, cgroups } => {
                for &pid in census.descendants(*root) {
                    claim.own.extend(census.find(pid).map(|(fate, _)| (pid, fate)));
                }
                let may_be_orphan = |pid: &u32| {
                    let Some((_, lineage)) = census.find(*pid) else { return false };
                    let is_cut_off =
                        lineage.is_broken() && lineage.ids.last().is_some_and(|id| id.1 >= root.1);
                    let is_adopted = match (&lineage.adoptee, &cgroups) {
                        (Some((started, theirs)), Some(ours)) => {
                            *started >= root.1
                                && theirs.as_ref().is_none_or(|it| is_within(it, ours))
                        }
                        _ => false,
                    };
                    (is_cut_off || is_adopted) && !claim.own.contains_key(pid)
                };
                claim.doubtful = census.strays_since(root.1).filter(may_be_orphan).collect();
            }
            Self::Cgroup { folder, members } => {
                let Ok(inside) = host.pids_in(folder.as_ref()) else {
                    return Claim { is_blind: true, ..claim };
                };
                // A process leaves its cgroup just before it has exited, so it is kept for one more look.
                members.retain(|id, was_inside| {
                    let lives = census.find(id.0).is_some_and(|(fate, _)| fate == Fate::Living);
                    census.remembers(*id) && (std::mem::take(was_inside) || !lives)
                });
                // One that was a zombie when it was first seen is in no cgroup, but its parent is.
                for (id, _) in census.departed.iter().filter(|(_, parent)| inside.contains(parent))
                {
                    members.entry(*id).or_insert(false);
                }
                let mut hidden = Vec::new();
                for pid in inside {
                    match census.find(pid) {
                        Some((Fate::Hidden, _)) => hidden.push((pid, Fate::Living)),
                        Some((Fate::Living, lineage)) => {
                            members.extend(lineage.ids.first().map(|id| (*id, true)))
                        }
                        _ => {}
                    }
                }
                members.keys().copied().for_each(&mut own);
                claim.own.extend(hidden);
            }
        }
        claim.own.retain(|_, fate| *fate != Fate::Replaced);
        claim
    }

    /// Whether all the processes that define the job are known to have ended.
    fn is_over(&self, host: &impl Host) -> bool {
        let has_ended = |&(pid, started): &ProcessId| {
            host.stat(pid)
                .is_ok_and(|it| it.is_none_or(|it| it.started != started || it.has_exited))
        };
        match self {
            Self::Pids(ids) => !ids.is_empty() && ids.iter().all(has_ended),
            Self::Tree { root, .. } => has_ended(root),
            Self::Cgroup { .. } => false,
        }
    }
}

/// Fails with the remedy unless `folder` is a cgroup that can be read.
pub fn check_cgroup(folder: &Path) -> io::Result<()> {
    std::fs::File::open(folder.join("cgroup.procs")).map(drop).map_err(|error| {
        let why = format!(
            "{folder:?} is no readable cgroup: {error}. Give its folder under /sys/fs/cgroup"
        );
        io::Error::new(error.kind(), why)
    })
}

/// Both are the text of `/proc/PID/cgroup`, which has a line for each hierarchy.
fn is_within(inner: &str, outer: &str) -> bool {
    inner.lines().zip(outer.lines()).all(|(inner, outer)| inner.starts_with(outer))
}
