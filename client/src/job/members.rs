//! Decides whose each listed process is.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::Sample;
use crate::procfs::{self, Stat};

/// Bounds on walks that a job can make as long as it likes.
const MOST_ANCESTORS: usize = 4096;
const MOST_CGROUPS: usize = 4096;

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

/// Whose a listed process is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Job,
    Stranger,
    /// It has exited, and the driver still lists it.
    Nobody,
    /// It cannot be told, so neither can the job's use of that GPU.
    Unknown,
}

pub type Owners = BTreeMap<u32, Owner>;

/// The processes of one sample, each looked up once however many jobs ask. Make it just after
/// the sample is complete.
#[doc(hidden)]
pub struct ProcessTable {
    ticks: u64,
    stats: HashMap<u32, Option<Stat>>,
}

impl Default for ProcessTable {
    fn default() -> Self {
        Self { ticks: procfs::ticks_since_boot(), stats: HashMap::new() }
    }
}

impl ProcessTable {
    fn stat(&mut self, pid: u32) -> Option<Stat> {
        *self.stats.entry(pid).or_insert_with(|| procfs::stat(pid))
    }
}

pub struct Roster {
    rule: Rule,
    in_host_namespace: bool,
    /// The pids of the last sample.
    listed: BTreeMap<u32, Listing>,
}

/// Pids come with their start times.
enum Rule {
    Pids(BTreeSet<(u32, u64)>),
    Tree(u32, u64),
    Cgroup(PathBuf),
}

#[derive(Clone, Copy)]
struct Listing {
    /// Of the process that had this pid when the driver first listed it.
    started: Option<u64>,
    was_ours: bool,
}

impl Roster {
    pub fn new(members: Members) -> io::Result<Self> {
        let started = |pid| {
            let missing =
                || io::Error::new(ErrorKind::NotFound, format!("there is no process {pid}"));
            procfs::stat(pid).map(|stat| stat.started).ok_or_else(missing)
        };
        let rule = match members {
            Members::Pids(pids) => Rule::Pids(
                pids.into_iter().map(|pid| Ok((pid, started(pid)?))).collect::<io::Result<_>>()?,
            ),
            Members::Tree(root) => Rule::Tree(root, started(root)?),
            Members::Cgroup(folder) => {
                fs::File::open(folder.join("cgroup.procs")).map_err(|error| {
                    let why = format!("{folder:?} is no readable cgroup: {error}. Give its folder under /sys/fs/cgroup");
                    io::Error::new(error.kind(), why)
                })?;
                Rule::Cgroup(std::path::absolute(folder)?)
            }
        };
        Ok(Self {
            rule,
            in_host_namespace: procfs::in_host_pid_namespace(),
            listed: BTreeMap::new(),
        })
    }

    /// The owner of each pid in `sample`.
    pub fn owners(&mut self, sample: &Sample, table: &mut ProcessTable) -> Owners {
        let processes = sample.gpus.iter().flat_map(|gpu| gpu.processes.iter().flatten());
        let pids: BTreeSet<u32> = processes.map(|process| process.pid).collect();
        let cgroup = match &self.rule {
            Rule::Cgroup(folder) if !pids.is_empty() => cgroup_pids(folder).ok(),
            _ => None,
        };
        // The built-in simulator's pids are made up; a library's may be another namespace's.
        let may_be_foreign = !self.in_host_namespace && sample.driver.library.is_some();

        let earlier = std::mem::take(&mut self.listed);
        let mut owners = Owners::new();
        for pid in pids {
            let started = table.stat(pid).map(|stat| stat.started);
            let first = Listing {
                started: started.filter(|started| *started <= table.ticks),
                was_ours: false,
            };
            let mut listing = earlier.get(&pid).copied().unwrap_or(first);
            let owner = match listing.started {
                None if may_be_foreign => Owner::Unknown,
                // Hidden from us, unless it exited just after its first listing.
                None if earlier.contains_key(&pid) => Owner::Stranger,
                Some(first) if started == Some(first) => {
                    self.judge(pid, first, listing.was_ours, cgroup.as_ref(), table)
                }
                _ => Owner::Nobody,
            };
            // It may have exited between the driver's answer and our look, so it counts once more.
            let has_just_exited = owner == Owner::Nobody
                && listing.was_ours
                && started.is_none_or(|_| started == listing.started);
            listing.was_ours = owner == Owner::Job;
            let owner = if has_just_exited { Owner::Job } else { owner };
            self.listed.insert(pid, listing);
            owners.insert(pid, owner);
        }
        if sample.gpus.iter().any(|gpu| gpu.processes.is_none()) {
            // A pid may be missing only because its list is, so keep those that still live.
            let lives = |(pid, listing): &(u32, Listing)| {
                listing.was_ours && procfs::stat(*pid).map(|stat| stat.started) == listing.started
            };
            self.listed.extend(earlier.into_iter().filter(lives));
        }
        owners
    }

    /// Whether any of the processes that define the job still lives.
    pub fn is_running(&self) -> bool {
        let runs = |&(pid, started): &(u32, u64)| {
            procfs::stat(pid).is_some_and(|stat| stat.started == started && !stat.has_exited)
        };
        match &self.rule {
            Rule::Pids(pids) => pids.is_empty() || pids.iter().any(runs),
            Rule::Tree(root, started) => runs(&(*root, *started)),
            Rule::Cgroup(_) => true,
        }
    }

    fn judge(
        &self,
        pid: u32,
        started: u64,
        was_ours: bool,
        cgroup: Option<&BTreeSet<u32>>,
        table: &mut ProcessTable,
    ) -> Owner {
        match &self.rule {
            Rule::Pids(pids) if pids.contains(&(pid, started)) => Owner::Job,
            Rule::Pids(_) => Owner::Stranger,
            Rule::Tree(..) if was_ours => Owner::Job,
            Rule::Tree(root, root_started) => descent(pid, (*root, *root_started), table),
            Rule::Cgroup(_) => match cgroup {
                None => Owner::Unknown,
                Some(pids) if pids.contains(&pid) => Owner::Job,
                // A process leaves its cgroup as it exits.
                Some(_) if was_ours || table.stat(pid).is_none_or(|stat| stat.has_exited) => {
                    Owner::Nobody
                }
                Some(_) => Owner::Stranger,
            },
        }
    }
}

fn descent(mut pid: u32, root: (u32, u64), table: &mut ProcessTable) -> Owner {
    let mut child_started = u64::MAX;
    for step in 0..MOST_ANCESTORS {
        match table.stat(pid).filter(|stat| stat.started <= child_started) {
            Some(stat) if (pid, stat.started) == root => return Owner::Job,
            Some(stat) if stat.parent == 0 || stat.started < root.1 => return Owner::Stranger,
            Some(stat) => (pid, child_started) = (stat.parent, stat.started),
            None if step == 0 => return Owner::Nobody,
            // An ancestor exited under us. Its children have a new parent by the next sample.
            None => break,
        }
    }
    Owner::Unknown
}

fn cgroup_pids(root: &Path) -> io::Result<BTreeSet<u32>> {
    let (mut pids, mut folders) = (BTreeSet::new(), vec![root.to_owned()]);
    for _ in 0..=MOST_CGROUPS {
        let Some(folder) = folders.pop() else { return Ok(pids) };
        let read = fs::read_to_string(folder.join("cgroup.procs")).and_then(|text| {
            pids.extend(text.lines().filter_map(|line| line.parse::<u32>().ok()));
            let children = fs::read_dir(&folder)?.flatten();
            folders.extend(
                children.filter(|c| c.file_type().is_ok_and(|t| t.is_dir())).map(|c| c.path()),
            );
            Ok(())
        });
        // Removed meanwhile; or threaded, when its parent lists its processes.
        let is_empty = |error: &io::Error| {
            matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP))
        };
        read.or_else(|error| if is_empty(&error) { Ok(()) } else { Err(error) })?;
    }
    Err(ErrorKind::QuotaExceeded.into())
}
