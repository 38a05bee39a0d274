//! Finds slurmd, and runs Slurm's own programs under a deadline.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use std::{env, fs, io};

use gpu_sampler_cluster::slurm::Slurm;
use gpu_sampler_os::daemon::Daemon;
use gpu_sampler_os::procfs::{self, ProcessStatus};
use gpu_sampler_os::settings_file::Variables;
use gpu_sampler_protocol::{limits, text};
use serde::{Deserialize, Serialize};

use crate::deadline;

const COMMAND_WAIT: Duration = Duration::from_secs(3);

/// Where Slurm is. Its hooks and its health check get no `PATH`, so only its daemon shows that.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Installation {
    /// The folder of the daemons.
    sbin: Option<PathBuf>,
    /// For a site that keeps `slurm.conf` elsewhere than its commands look.
    pub configuration: Option<OsString>,
}

impl Installation {
    /// That of the daemon which runs us, or else of any on this machine.
    pub fn find() -> Self {
        Self::of(parent_daemon().or_else(slurmd))
    }

    pub fn of(daemon: Option<u32>) -> Self {
        let of_daemon = |pid: u32| {
            let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            let by_flag = words.split(|byte| *byte == 0).skip_while(|word| *word != b"-f").nth(1);
            by_flag
                .map(|file| OsString::from_vec(file.into()))
                .or_else(|| environment(pid).remove("SLURM_CONF"))
        };
        let program = daemon.and_then(|pid| fs::read_link(format!("/proc/{pid}/exe")).ok());
        Self {
            sbin: program.as_deref().and_then(Path::parent).map(PathBuf::from),
            configuration: env::var_os("SLURM_CONF").or_else(|| of_daemon(daemon?)),
        }
    }

    /// What one of Slurm's commands prints.
    pub fn run(&self, name: &str, arguments: &[&str]) -> io::Result<String> {
        self.ask(name, arguments, COMMAND_WAIT)
    }

    /// Where Slurm's commands find `slurm.conf`, as far as that can be told without asking.
    pub fn configuration_file(&self) -> Option<PathBuf> {
        let usual =
            ["/etc/slurm/slurm.conf", "/usr/local/etc/slurm.conf", "/run/slurm/conf/slurm.conf"];
        let named = self.configuration.iter().map(PathBuf::from);
        named.chain(usual.map(PathBuf::from)).find(|file| file.exists())
    }

    fn command(&self, name: &str) -> io::Result<Command> {
        let mut folders: Vec<PathBuf> =
            env::var_os("PATH").iter().flat_map(env::split_paths).collect();
        folders
            .extend(self.sbin.iter().flat_map(|sbin| [sbin.with_file_name("bin"), sbin.clone()]));
        folders.extend(["/usr/local/bin".into(), "/usr/bin".into()]);
        let mut candidates = folders.iter().map(|folder| folder.join(name));
        let program =
            candidates.find(|path| path.is_absolute() && path.is_file()).ok_or_else(|| {
                io::Error::new(
                    io::ErrorKind::NotFound,
                    format!("{name} is not beside slurmd. Put its folder in PATH"),
                )
            })?;
        let mut command = Command::new(program);
        // A user's defaults, such as SQUEUE_FORMAT, would change what it prints.
        for (variable, _) in
            env::vars_os().filter(|(it, _)| it.to_string_lossy().starts_with(&name.to_uppercase()))
        {
            command.env_remove(variable);
        }
        command.env("SLURM_TIME_FORMAT", "%s");
        command.envs(self.configuration.iter().map(|file| ("SLURM_CONF", file)));
        Ok(command)
    }
}

impl Slurm for Installation {
    fn ask(&self, name: &str, arguments: &[&str], wait: Duration) -> io::Result<String> {
        output(name, self.command(name)?.args(arguments), wait)
    }
}

/// What `command` prints. If it fails, the error has the last line of its complaints.
pub fn output(name: &str, command: &mut Command, wait: Duration) -> io::Result<String> {
    let child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let pid = rustix::process::Pid::from_child(&child);
    let Some(ended) = deadline::within(wait, move || child.wait_with_output()) else {
        rustix::process::kill_process(pid, rustix::process::Signal::KILL)?;
        return Err(io::Error::other(format!("{name} does not answer")));
    };
    let Output { status, stdout, stderr } = ended?;
    if status.success() {
        return Ok(String::from_utf8_lossy(&stdout).into_owned());
    }
    let complaint = stderr.trim_ascii().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    let complaint = text::printable(complaint, limits::NAME_BYTES);
    Err(io::Error::other(format!("{name} fails ({complaint})")))
}

/// The nearest of our ancestors that is one of Slurm's daemons.
pub fn parent_daemon() -> Option<u32> {
    let parent = |pid: &u32| Some(procfs::stat(*pid).ok()??.parent);
    std::iter::successors(Some(std::process::id()), parent).find(|pid| daemon(*pid).is_some())
}

/// `daemon` itself, unless that is a slurmstepd, which runs the hooks under `PrologFlags=RunInJob`.
pub fn slurmd_beside(daemon: u32) -> Option<u32> {
    if self::daemon(daemon) == Some(Daemon::Slurmd) { Some(daemon) } else { slurmd() }
}

/// The oldest, since its children and an admin's `slurmd -C` have its name too.
pub fn slurmd() -> Option<u32> {
    let named = procfs::pids().filter(|pid| daemon(*pid) == Some(Daemon::Slurmd));
    let living = named.filter_map(|pid| Some((pid, procfs::stat(pid).ok()??)));
    living.filter(|(_, stat)| !stat.has_exited).min_by_key(|(_, stat)| stat.started).map(|it| it.0)
}

/// `None` also for a user's process that merely has such a name.
pub fn daemon(pid: u32) -> Option<Daemon> {
    Daemon::of(pid).filter(|_| ProcessStatus::of(pid).is_some_and(|status| status.is_trusted()))
}

/// The environment that a process was started with.
pub fn environment(pid: u32) -> Variables {
    let bytes = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let variable = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
        Some((String::from_utf8(name.into()).ok()?, OsString::from_vec(value[1..].into())))
    };
    bytes.split(|byte| *byte == 0).filter_map(variable).collect()
}

pub fn node_name() -> String {
    env::var("SLURMD_NODENAME").unwrap_or_else(|_| {
        let system = rustix::system::uname();
        system.nodename().to_string_lossy().split('.').next().unwrap_or_default().into()
    })
}
