//! Finds the process that `pid = "job"` stands for.

use std::fs;
use std::os::unix::process::parent_id;

use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "a pid is a whole number or \"job\"")]
pub enum Pid {
    Number(u32),
    Named(Named),
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Named {
    Job,
}

/// The first process, other than gpu-sampler's own, that the sampler's host started.
pub fn pid() -> Option<u32> {
    let keeper = parent_id();
    let status = fs::read_to_string(format!("/proc/{keeper}/status")).ok()?;
    let host = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim();
    let children = fs::read_to_string(format!("/proc/{host}/task/{host}/children")).ok()?;
    let is_ours = |pid: &u32| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(b"\0serve\0"))
            || fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"signal-witness\n")
    };
    children.split_whitespace().filter_map(|pid| pid.parse().ok()).find(|pid| !is_ours(pid))
}
