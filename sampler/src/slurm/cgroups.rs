//! A step's cgroups, and the way out of them.
//!
//! Under cgroup v2, slurmstepd is in `SCOPE/JOB/step_N/slurm`, and from 25.05 the step ends only
//! when that is empty. Under v1 it is in `slurm/uid_U/job_J/step_N` of several hierarchies, and
//! Slurm leaves those behind unless they are empty.

use std::path::{Path, PathBuf};
use std::{fs, io};

use gpu_sampler_os::procfs;

/// A process's place in one hierarchy.
#[derive(Debug, PartialEq)]
struct Membership {
    /// Where the hierarchy is mounted.
    root: PathBuf,
    folder: PathBuf,
    is_v2: bool,
    /// Under v1, with commas between them.
    controllers: String,
}

impl Membership {
    /// Slurm 26.05 names a job's cgroup by a random id, so under v2 only the step's tells.
    fn step(&self) -> Option<&Path> {
        self.ancestor("step_")
    }

    /// Under v2 there is one hierarchy for all.
    fn has(&self, controller: &str) -> bool {
        self.is_v2 || self.controllers.split(',').any(|name| name == controller)
    }

    fn is_in_job(&self) -> bool {
        self.step().or(self.ancestor("job_").filter(|_| !self.is_v2)).is_some()
    }

    /// The `system` cgroup that Slurm keeps beside its jobs under v2, or else the root.
    fn outside(&self) -> PathBuf {
        let beside_jobs =
            self.step().and_then(|step| Some(step.parent()?.with_file_name("system")));
        beside_jobs.filter(|system| self.is_v2 && system.is_dir()).unwrap_or(self.root.clone())
    }

    fn ancestor(&self, prefix: &str) -> Option<&Path> {
        let is_meant = |folder: &&Path| {
            folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix))
        };
        self.folder.ancestors().take_while(|folder| *folder != self.root).find(is_meant)
    }
}

/// The whole of `step_N` under v2. It also holds the job's daemons and adopted logins, which are
/// not descendants of slurmstepd.
pub fn of_step(slurmstepd: u32) -> Option<PathBuf> {
    let memberships = memberships(&slurmstepd.to_string());
    Some(memberships.iter().find(|membership| membership.is_v2)?.step()?.into())
}

/// The file that tells whether a process of a job is frozen, which is how Slurm stops it under cgroups.
pub fn freezer_of(pid: u32) -> Option<PathBuf> {
    let mut memberships = memberships(&pid.to_string()).into_iter();
    let freezer = memberships.find(|it| it.is_in_job() && it.has("freezer"))?;
    Some(freezer.folder.join(if freezer.is_v2 { "cgroup.events" } else { "freezer.state" }))
}

/// The cgroup of the whole job of a process, in the hierarchy that has this `controller`.
pub fn of_job(pid: u32, controller: &str) -> Option<PathBuf> {
    let memberships = memberships(&pid.to_string());
    let mut folders = memberships.iter().filter(|it| it.has(controller));
    Some(folders.find_map(|it| it.step()?.parent())?.into())
}

pub fn is_in_job() -> bool {
    memberships("self").iter().any(Membership::is_in_job)
}

/// Moves this process out of every cgroup of a job, and with it the samplers with these `sessions`.
pub fn leave_job(sessions: &[u32]) -> io::Result<()> {
    for membership in memberships("self").iter().filter(|membership| membership.is_in_job()) {
        let outside = membership.outside().join("cgroup.procs");
        let neighbours = fs::read_to_string(membership.folder.join("cgroup.procs"))?;
        for pid in neighbours.lines().filter_map(|line| line.parse().ok()) {
            if matches!(procfs::stat(pid), Ok(Some(stat)) if sessions.contains(&stat.session)) {
                // It may have exited since.
                let _ = fs::write(&outside, pid.to_string());
            }
        }
        fs::write(&outside, "0")?;
    }
    Ok(())
}

/// A Prolog runs in slurmd's own cgroup. Under v2, a process that stays there can keep systemd from
/// starting slurmd again.
pub fn leave_slurmd() -> io::Result<()> {
    let is_slurmds = |it: &Membership| {
        it.is_v2 && it.folder.iter().any(|name| name == "slurmd" || name == "slurmd.service")
    };
    let Some(Membership { root, folder, .. }) = memberships("self").into_iter().find(is_slurmds)
    else {
        return Ok(());
    };
    let neighbours = folder
        .ancestors()
        .take_while(|it| it.starts_with(&root))
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    let mut scopes = neighbours
        .map(|it| it.path())
        .filter(|it| it.to_string_lossy().ends_with("slurmstepd.scope"));
    let system = scopes.next().map(|scope| scope.join("system")).filter(|system| system.is_dir());
    fs::write(system.unwrap_or(root.clone()).join("cgroup.procs"), "0")
}

fn memberships(process: &str) -> Vec<Membership> {
    let read =
        |path: &str| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let cgroups = read(&format!("/proc/{process}/cgroup"));
    // The list of mounts can be long, and is of no use outside Slurm's cgroups.
    if !["/step_", "/job_", "/slurmd"].iter().any(|name| cgroups.contains(name)) {
        return Vec::new();
    }
    parse(&cgroups, &read("/proc/self/mountinfo"))
}

/// proc(5) gives both formats.
fn parse(cgroups: &str, mounts: &str) -> Vec<Membership> {
    let membership = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (is_v2, controller) = (controllers.is_empty(), controllers.split(',').next()?);
        mounts.lines().find_map(|mount| {
            let (place, file_system) = mount.split_once(" - ")?;
            let [kind, _, options] = file_system.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let has_controller = options.split(',').any(|option| option == controller);
            if !((is_v2 && kind == "cgroup2") || (kind == "cgroup" && has_controller)) {
                return None;
            }
            let mut fields = place.split(' ').skip(3);
            let (subtree, root) = (fields.next()?, PathBuf::from(fields.next()?));
            let folder = root.join(Path::new(path).strip_prefix(subtree).ok()?);
            Some(Membership { root, folder, is_v2, controllers: controllers.into() })
        })
    };
    cgroups.lines().filter_map(membership).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hierarchy_of_a_job_is_found_wherever_it_is_mounted() {
        let cgroups = "4:cpuacct,cpu:/slurm/uid_7/job_3/step_0\n3:memory:/slurm/uid_7/job_3\n\
                       2:name=systemd:/system.slice/slurmd.service\n\
                       0::/box/system.slice/slurmstepd.scope/sDQ3XF1AB2C400/step_batch/slurm\n";
        let mounts = "30 25 0:26 / /cg/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n\
                      31 25 0:27 / /cg/memory rw - cgroup none rw,memory\n\
                      32 25 0:28 / /cg/systemd rw - cgroup cgroup rw,xattr,name=systemd\n\
                      33 25 0:29 /box /step_cg rw - cgroup2 cgroup2 rw,nsdelegate\n";
        let found = parse(cgroups, mounts);
        let in_job = found.iter().filter(|membership| membership.is_in_job());
        let outsides: Vec<_> = in_job.map(Membership::outside).collect();
        assert_eq!(outsides, ["/cg/cpu,cpuacct", "/cg/memory", "/step_cg"].map(PathBuf::from));
        let step = "/step_cg/system.slice/slurmstepd.scope/sDQ3XF1AB2C400/step_batch";
        assert_eq!(found[3].step(), Some(Path::new(step)));
    }
}
