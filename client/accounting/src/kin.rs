//! Tells whether two jobs have processes in common, as when one tree is attached twice, or lies in another.

use std::collections::BTreeSet;
use std::iter;
use std::path::PathBuf;

use crate::census::{MOST_ANCESTORS, ProcessId};
use crate::host::Host;

/// Where a job's processes were among the machine's as it was attached.
pub struct Kinship {
    own: BTreeSet<ProcessId>,
    /// Those, and all their ancestors.
    lines: BTreeSet<ProcessId>,
    /// Whether what its processes start belongs to it too.
    has_descendants: bool,
    cgroup: Option<PathBuf>,
}

impl Kinship {
    pub(crate) fn new(
        pids: &[u32],
        has_descendants: bool,
        cgroup: Option<PathBuf>,
        host: &impl Host,
    ) -> Self {
        let stat = |pid: u32| Some((pid, host.stat(pid).ok()??));
        let (mut own, mut lines) = (BTreeSet::new(), BTreeSet::new());
        for &pid in pids {
            own.extend(stat(pid).map(|(pid, stat)| (pid, stat.started)));
            for (pid, stat) in
                iter::successors(stat(pid), |(_, child)| stat(child.parent)).take(MOST_ANCESTORS)
            {
                if !lines.insert((pid, stat.started)) {
                    break;
                }
            }
        }
        Self { own, lines, has_descendants, cgroup }
    }

    /// Whether the two jobs have processes in common.
    pub fn meets(&self, other: &Self) -> bool {
        self.includes_some_of(other) || other.includes_some_of(self)
    }

    fn includes_some_of(&self, other: &Self) -> bool {
        match (&self.cgroup, &other.cgroup) {
            (Some(ours), Some(theirs)) => theirs.starts_with(ours),
            _ if self.has_descendants => !self.own.is_disjoint(&other.lines),
            _ => !self.own.is_disjoint(&other.own),
        }
    }
}
