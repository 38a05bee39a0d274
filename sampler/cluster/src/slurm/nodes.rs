//! What `sinfo` says of the nodes' GPUs.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::{Mark, Slurm};

const WAIT: Duration = Duration::from_secs(10);
const IN_SERVICE: [&str; 6] = ["idle", "mixed", "allocated", "completing", "planned", "reserved"];

#[derive(Debug, Default, PartialEq)]
pub struct Node {
    /// Whether it takes new jobs.
    pub is_in_service: bool,
    /// By type, which may be empty: how many it has, and how many are held. A slice counts as one.
    pub gpus: BTreeMap<String, (f64, f64)>,
}

/// Those with GPUs, by name.
pub fn nodes(slurm: &dyn Slurm) -> io::Result<BTreeMap<String, Node>> {
    let mark = Mark::new();
    let format = mark.format(&["NodeList", "StateLong", "Gres", "GresUsed"]);
    let answer =
        slurm.ask("sinfo", &["--local", "--all", "--Node", "--noheader", &format], WAIT)?;
    let all = mark
        .rows(&answer)
        .into_iter()
        .map(|[name, state, gres, used]| (name.into(), node(state, gres, used)));
    Ok(all.filter(|(_, node)| !node.gpus.is_empty()).collect())
}

fn node(state: &str, gres: &str, used: &str) -> Node {
    // These marks are for power saving and for plans. Others, such as that of silence, take it out of service.
    let is_in_service =
        IN_SERVICE.contains(&state.trim_end_matches(['~', '#', '%', '!', '-', '+']));
    let mut node = Node { is_in_service, ..Node::default() };
    for (_, kind, count) in entries(gres).filter(|(name, ..)| *name == "gpu") {
        node.gpus.entry(kind.into()).or_default().0 += count;
    }
    for (name, kind, count) in
        entries(used).filter(|(name, ..)| ["gpu", "shard", "mps"].contains(name))
    {
        let is_meant = |other: &str| kind.is_empty() || other.is_empty() || other == kind;
        let all: f64 =
            entries(gres).filter(|it| it.0 == name && is_meant(it.1)).map(|it| it.2).sum();
        // Shares are spread evenly over the GPUs that they are of.
        for (_, (installed, held)) in
            node.gpus.iter_mut().filter(|(other, _)| is_meant(other) && all > 0.0)
        {
            *held = installed.min(*held + *installed * count / all);
        }
    }
    node
}

/// The name, type and count of each in a text such as `gpu:a100:2(IDX:0,3),shard:(null):2(2/8,0/8)`.
fn entries(text: &str) -> impl Iterator<Item = (&str, &str, f64)> {
    let mut depth = 0;
    let is_separator = move |character: char| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth == 0 && character == ','
    };
    text.split(is_separator).filter_map(|entry| {
        let (name, rest) = entry.split_once(':')?;
        let rest = rest.trim_start_matches("(null):").split('(').next()?;
        let (kind, count) = rest.rsplit_once(':').unwrap_or(("", rest));
        let (count, unit) = count.strip_suffix('K').map_or((count, 1.0), |it| (it, 1024.0));
        Some((name, kind, unit * count.parse::<f64>().ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_gpu_counts_by_its_shares_and_a_silent_node_is_out_of_service() {
        let gpus = |gres, used| Vec::from_iter(node("mixed", gres, used).gpus.into_values());
        assert_eq!(
            gpus("gpu:2(S:0),shard:16", "gpu:(null):1(IDX:1),shard:(null):2(2/8,0/8)"),
            [(2.0, 1.25)]
        );
        assert_eq!(
            gpus("gpu:a:1,gpu:b:4,tmp:1K", "gpu:a:0(IDX:N/A),gpu:b:2(IDX:1,3)"),
            [(1.0, 0.0), (4.0, 2.0)]
        );
        let serves = |state| node(state, "", "").is_in_service;
        assert_eq!(["idle~", "idle*", "draining", "down"].map(serves), [true, false, false, false]);
    }
}
