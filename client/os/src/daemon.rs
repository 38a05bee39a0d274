//! Slurm's two daemons, and the `LD_PRELOAD` that gives the proxy to them and to no other program.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// The library that every child of slurmd may inherit. It does nothing outside the daemons.
pub const PRELOADER: [&str; 1] = ["slurm-preload.so"];
/// The proxy, under both names that Slurm asks for.
pub const PROXY: [&str; 2] = ["libnvidia-ml.so.1", "libnvidia-ml.so"];

/// The variable in which slurmd tells its steps and hooks where `slurm.conf` is.
pub const SLURM_CONF: &str = "SLURM_CONF";

/// One of Slurm's daemons on a compute node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Daemon {
    /// There is one for the node.
    Slurmd,
    /// There is one for each step.
    Slurmstepd,
}

impl Daemon {
    /// Debian's daemons add `-wlm` to their names, and some sites add a version.
    pub fn named(name: &str) -> Option<Self> {
        match name.trim_end().split(['-', '.']).next()? {
            "slurmd" => Some(Self::Slurmd),
            "slurmstepd" => Some(Self::Slurmstepd),
            _ => None,
        }
    }

    /// `process` is a pid, or `self`.
    pub fn of(process: impl std::fmt::Display) -> Option<Self> {
        Self::named(&fs::read_to_string(format!("/proc/{process}/comm")).ok()?)
    }
}

/// `preload` with the libraries `new` in place of `old`, all in `folder`. `None` if it has none of
/// `old`, or one of `new` is not installed.
pub fn swap(preload: &OsStr, folder: &Path, old: &[&str], new: &[&str]) -> Option<OsString> {
    let path = |name: &&str| folder.join(name).into_os_string().into_vec();
    let is_old = |entry: &[u8]| {
        old.iter().any(|name| Path::new(OsStr::from_bytes(entry)) == folder.join(name))
    };
    let entries = preload.as_bytes().split(|byte| b": ".contains(byte));
    if !entries.clone().any(is_old) || !new.iter().all(|name| folder.join(name).is_file()) {
        return None;
    }
    let others = entries.filter(|entry| !entry.is_empty() && !is_old(entry)).map(Vec::from);
    Some(OsString::from_vec(new.iter().map(path).chain(others).collect::<Vec<_>>().join(&b':')))
}
