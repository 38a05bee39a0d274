//! What `/proc` says about a process.

use std::os::unix::fs::MetadataExt;
use std::{fs, io, time::Duration};

use rustix::io::Errno;
use rustix::process::Pid;
use rustix::time::{ClockId, clock_gettime};

/// The whole command line of a keeper or worker.
pub const SAMPLER_COMMAND: &[u8] = b"gpu-sampler\0serve\0";

/// Every process.
pub fn pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// `/proc/PID/status`, which can be read even while the process is stuck in a driver.
pub struct ProcessStatus(String);

impl ProcessStatus {
    /// `None` if there is no such process.
    pub fn of(pid: u32) -> Option<Self> {
        Some(Self(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).ok()?).into()))
    }

    /// The value of `name`, up to the first tab.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.values(name)?.next()
    }

    /// The pid that the process knows itself by, in its own PID namespace.
    pub fn inner_pid(&self) -> Option<u32> {
        self.values("NSpid")?.last()?.parse().ok()
    }

    fn values(&self, name: &str) -> Option<impl Iterator<Item = &str>> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"))?;
        Some(value.split('\t'))
    }

    /// Whether the set `name`, such as `SigIgn`, holds `signal`.
    pub fn has_signal(&self, name: &str, signal: i32) -> bool {
        let set = self.field(name).and_then(|set| u64::from_str_radix(set, 16).ok());
        set.is_some_and(|set| set >> (signal - 1) & 1 != 0)
    }

    /// SIGKILL has been sent, and has not ended it.
    pub fn is_stuck(&self) -> bool {
        let is_in_kernel = self.field("State").is_some_and(|state| state.starts_with(['D', 'Z']));
        is_in_kernel && ["ShdPnd", "SigPnd"].iter().any(|set| self.has_signal(set, libc::SIGKILL))
    }

    /// Whether it belongs to root or to our own user. Any other can give itself any name.
    pub fn is_trusted(&self) -> bool {
        let user = self.field("Uid").and_then(|user| user.parse().ok());
        [Some(0), Some(rustix::process::getuid().as_raw())].contains(&user)
    }

    /// Under any name, a sampler is known by ignoring a signal that hardly any other program does.
    pub fn looks_like_sampler(&self) -> bool {
        self.field("Name") == Some("gpu-sampler") || self.has_signal("SigIgn", libc::SIGPWR)
    }
}

/// Some fields of `/proc/PID/stat`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    /// By a signal.
    pub is_stopped: bool,
    /// It is a zombie.
    pub has_exited: bool,
    /// Its parent's pid.
    pub parent: u32,
    /// The pid of its session's leader.
    pub session: u32,
    /// Clock ticks after boot. With the pid, it tells a process from a later one.
    pub started: u64,
}

/// `None` if there is no such process. One that exists and is hidden from us, as by `hidepid`, is
/// `PermissionDenied`.
pub fn stat(pid: u32) -> io::Result<Option<Stat>> {
    match fs::read(format!("/proc/{pid}/stat")) {
        Ok(line) => parse_stat(&line).map(Some).ok_or(io::ErrorKind::InvalidData.into()),
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
            let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
            match pid.map(rustix::process::test_kill_process) {
                Some(Err(Errno::PERM)) => Err(io::ErrorKind::PermissionDenied.into()),
                _ => Ok(None),
            }
        }
        Err(error) => Err(error),
    }
}

/// Whether the process with this pid and start time is known to have ended.
pub fn has_ended(pid: u32, started: u64) -> bool {
    stat(pid).is_ok_and(|stat| stat.is_none_or(|stat| stat.started != started || stat.has_exited))
}

fn parse_stat(line: &[u8]) -> Option<Stat> {
    // The name before it can hold any byte, parentheses included.
    let after_name = line.rsplit(|byte| *byte == b')').next()?;
    let mut fields = std::str::from_utf8(after_name).ok()?.split_ascii_whitespace();
    let state = fields.next()?;
    Some(Stat {
        is_stopped: state == "T",
        has_exited: state == "Z",
        parent: fields.next()?.parse().ok()?,
        session: fields.nth(1)?.parse().ok()?,
        started: fields.nth(15)?.parse().ok()?,
    })
}

/// Now, on a clock that all processes share.
pub fn since_boot() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}

/// When a process with this [`Stat::started`] began, since boot.
pub fn time_of(started: u64) -> Duration {
    Duration::from_millis(
        started.saturating_mul(1000) / rustix::param::clock_ticks_per_second().max(1),
    )
}

/// Of a process that has this [`Stat::started`].
pub fn age(started: u64) -> Duration {
    since_boot().saturating_sub(time_of(started))
}

/// Now, on the clock of [`Stat::started`].
pub fn ticks_since_boot() -> u64 {
    (since_boot().as_millis() as u64).saturating_mul(rustix::param::clock_ticks_per_second()) / 1000
        + 1
}

/// Whether this process sees every process of the machine, under the pid that the kernel uses.
pub fn in_host_pid_namespace() -> bool {
    /// `PROC_PID_INIT_INO`, which the kernel's ABI fixes.
    const FIRST_NAMESPACE: u64 = 0xefff_fffc;
    namespace("self", "pid") == Some(FIRST_NAMESPACE)
}

/// Tells namespaces of one `kind`, such as `pid`, apart. `process` is a pid, or `self`.
pub fn namespace(process: impl std::fmt::Display, kind: &str) -> Option<u64> {
    fs::metadata(format!("/proc/{process}/ns/{kind}")).ok().map(|namespace| namespace.ino())
}

/// It differs after each reboot. Empty if it cannot be read.
pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// Whether a saved [`boot_id`] is known to be of an earlier boot. One that could not be read tells nothing.
pub fn is_another_boot(saved: &str) -> bool {
    let current = boot_id();
    !saved.is_empty() && !current.is_empty() && saved != current
}
