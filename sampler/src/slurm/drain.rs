//! Drains this node, through Slurm's own commands.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use gpu_sampler_node::daemon::Daemon;
use gpu_sampler_node::procfs::{self, ProcessStatus};

/// For each of the two commands.
const COMMAND_WAIT: Duration = Duration::from_secs(3);

/// Drains the node unless it already has a reason, which must stay. False for a node without GPUs.
pub fn drain_gpu_node(reason: &str) -> io::Result<bool> {
    let (slurmd, node) = (slurmd(), node_name());
    let nodes = format!("--nodes={node}");
    let listing =
        run(slurmd, "sinfo", &["--noheader", "--all", "--Node", &nodes, "--format=%T|%G|%E"])?;
    let row = listing.lines().next().unwrap_or_default();
    let [state, gres, old_reason] = row.splitn(3, '|').collect::<Vec<_>>()[..] else {
        return Err(io::Error::other(format!("sinfo does not list the node {node:?}")));
    };
    if !gres.contains("gpu") {
        return Ok(false);
    }
    // The states `inval` and `reboot` hide a drain, so the reason is what tells.
    let is_out = ["drain", "down", "fail"].iter().any(|name| state.starts_with(name));
    if !is_out && old_reason == "none" {
        let (node, reason) = (format!("NodeName={node}"), format!("Reason={reason}"));
        run(slurmd, "scontrol", &["update", &node, "State=DRAIN", &reason])?;
    }
    Ok(true)
}

fn node_name() -> String {
    env::var("SLURMD_NODENAME").unwrap_or_else(|_| {
        let system = rustix::system::uname();
        system.nodename().to_string_lossy().split('.').next().unwrap_or_default().into()
    })
}

/// The slurmd that runs us. Slurm gives its health check no `PATH`, so only that shows where Slurm is.
fn slurmd() -> Option<u32> {
    let parent = |pid: &u32| Some(procfs::stat(*pid).ok()??.parent);
    let is_slurmd = |pid: &u32| {
        Daemon::of(pid) == Some(Daemon::Slurmd)
            && ProcessStatus::of(*pid).is_some_and(|status| status.is_trusted())
    };
    std::iter::successors(Some(std::process::id()), parent).chain(procfs::pids()).find(is_slurmd)
}

fn locate(slurmd: Option<u32>, name: &str) -> io::Result<PathBuf> {
    let mut folders: Vec<PathBuf> = env::var_os("PATH").iter().flat_map(env::split_paths).collect();
    if let Some(program) = slurmd.and_then(|pid| fs::read_link(format!("/proc/{pid}/exe")).ok()) {
        folders.extend(program.ancestors().nth(2).map(|prefix| prefix.join("bin")));
    }
    folders.extend(["/usr/local/bin".into(), "/usr/bin".into()]);
    let mut candidates = folders.iter().map(|folder| folder.join(name));
    candidates.find(|path| path.is_absolute() && path.is_file()).ok_or_else(|| {
        io::Error::other(format!("{name} is not beside slurmd. Put its folder in PATH"))
    })
}

/// The file that slurmd was given, for a site that keeps it elsewhere than its commands look.
fn configuration(slurmd: u32) -> Option<OsString> {
    let read = |name| fs::read(format!("/proc/{slurmd}/{name}")).unwrap_or_default();
    let (words, environment) = (read("cmdline"), read("environ"));
    let by_flag = words.split(|byte| *byte == 0).skip_while(|word| *word != b"-f").nth(1);
    let mut variables = environment.split(|byte| *byte == 0);
    let file = by_flag.or_else(|| variables.find_map(|entry| entry.strip_prefix(b"SLURM_CONF=")));
    Some(OsString::from_vec(file?.into()))
}

fn run(slurmd: Option<u32>, name: &str, arguments: &[&str]) -> io::Result<String> {
    let mut command = Command::new(locate(slurmd, name)?);
    if let (None, Some(file)) = (env::var_os("SLURM_CONF"), slurmd.and_then(configuration)) {
        command.env("SLURM_CONF", file);
    }
    let mut child = command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let (mut output, (sender, receiver)) = (child.stdout.take(), crossbeam_channel::bounded(1));
    thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        let _ = output.as_mut().map(|output| output.read_to_end(&mut bytes));
        sender.send(String::from_utf8_lossy(&bytes).into_owned())
    })?;
    let Ok(text) = receiver.recv_timeout(COMMAND_WAIT) else {
        child.kill()?;
        return Err(io::Error::other(format!("{name} does not answer")));
    };
    if child.wait()?.success() { Ok(text) } else { Err(io::Error::other(format!("{name} fails"))) }
}
