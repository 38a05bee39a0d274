//! What Slurm's controller knows of this node, and draining it.

use std::io;

use super::commands::{Installation, node_name};

pub struct NodeState {
    /// How many are configured.
    pub gpus: usize,
    /// Whether it is out of service, or has a reason, which must stay.
    is_out: bool,
}

impl NodeState {
    pub fn of_this_node() -> io::Result<Self> {
        let node = node_name();
        let options =
            ["--noheader", "--all", "--Node", &format!("--nodes={node}"), "--format=%T|%G|%E"];
        let listing = Installation::find().run("sinfo", &options)?;
        let row = listing.lines().next().unwrap_or_default();
        let [state, gres, reason] = row.splitn(3, '|').collect::<Vec<_>>()[..] else {
            return Err(io::Error::other(format!("sinfo does not list the node {node:?}")));
        };
        // The states `inval` and `reboot` hide a drain, so the reason is what tells.
        let is_out = ["drain", "down", "fail"].iter().any(|name| state.starts_with(name));
        Ok(Self { gpus: count_gpus(gres), is_out: is_out || reason != "none" })
    }
}

/// Drains the node unless it is out already. False for a node without GPUs.
pub fn drain_gpu_node(reason: &str) -> io::Result<bool> {
    let state = NodeState::of_this_node()?;
    if state.gpus > 0 && !state.is_out {
        let (node, reason) = (format!("NodeName={}", node_name()), format!("Reason={reason}"));
        Installation::find().run("scontrol", &["update", &node, "State=DRAIN", &reason])?;
    }
    Ok(state.gpus > 0)
}

/// From a list such as `gpu:a100:4(S:0,1),shard:16`. A GPU without a count is one.
fn count_gpus(gres: &str) -> usize {
    let count =
        |entry: &str| entry.rsplit(':').next().and_then(|count| count.parse().ok()).unwrap_or(1);
    let entries = gres.split(',').filter_map(|entry| entry.split('(').next());
    entries.filter(|entry| entry.split(':').next() == Some("gpu")).map(count).sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_gpus_count() {
        let lists =
            ["gpu:a100:4(S:0,1),shard:gpu:16(S:0-1),gpu:1g.10gb:7", "gpu", "gpumem:80", "(null)"];
        assert_eq!(lists.map(super::count_gpus), [11, 1, 0, 0]);
    }
}
