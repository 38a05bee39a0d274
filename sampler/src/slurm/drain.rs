//! Drains this node, through Slurm's own commands.

use std::io;

use super::commands::{Installation, node_name};

/// Drains the node unless it already has a reason, which must stay. False for a node without GPUs.
pub fn drain_gpu_node(reason: &str) -> io::Result<bool> {
    let (slurm, node) = (Installation::find(), node_name());
    let nodes = format!("--nodes={node}");
    let listing =
        slurm.run("sinfo", &["--noheader", "--all", "--Node", &nodes, "--format=%T|%G|%E"])?;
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
        slurm.run("scontrol", &["update", &node, "State=DRAIN", &reason])?;
    }
    Ok(true)
}
