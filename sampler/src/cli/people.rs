//! Whose a process is.

use gpu_sampler_os::procfs::{self, ProcessStatus};
use gpu_sampler_protocol::text;
use std::os::unix::ffi::OsStrExt;
use uzers::{Users, UsersCache};

use crate::slurm::job;

#[derive(Default)]
pub struct People {
    users: UsersCache,
}

impl People {
    /// Its user's name, or else number, and its job's id. In another PID namespace than the host's, the
    /// driver's pid may be a different process here, so nothing is known.
    pub fn of(&mut self, pid: u32) -> (Option<String>, Option<String>) {
        if !procfs::in_host_pid_namespace() {
            return (None, None);
        }
        let uid =
            ProcessStatus::of(pid).and_then(|status| status.field("Uid")?.parse::<u32>().ok());
        let name = |uid: u32| match self.users.get_user_by_uid(uid) {
            Some(user) => text::printable(user.name().as_bytes(), 32),
            None => uid.to_string(),
        };
        let stat = |pid: u32| Some((pid, procfs::stat(pid).ok()??));
        let lineage = std::iter::successors(stat(pid), |(_, child)| stat(child.parent));
        let lineage: Vec<_> = lineage.take(1024).map(|(pid, stat)| (pid, stat.started)).collect();
        let job = job::tag_of(&lineage).ok().flatten();
        (uid.map(name), job.map(|tag| text::printable(tag.as_bytes(), 32)))
    }
}
