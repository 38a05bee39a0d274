//! Ties the entries of a variable such as `CUDA_VISIBLE_DEVICES` to UUIDs, where that can be done for certain.

use crate::{Gpu, Problem, ProblemKind, Totals};

pub const UNORDERED: &str =
    "CUDA's order may differ from ours; use UUIDs or CUDA_DEVICE_ORDER=PCI_BUS_ID";

#[derive(Debug, Clone)]
pub struct List {
    pub name: &'static str,
    pub text: String,
}

/// What an index in a list means.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Known,
    /// CUDA counts fastest first, unless it is told otherwise.
    Unknown,
    /// Slurm gives each vendor's variable the same list, unless `gres.conf` says whose the GPUs are.
    EitherVendor,
}

/// The entries that name no GPU for certain.
#[derive(Debug, Clone, Default)]
pub struct Doubts {
    /// Indexes that each mean some GPU, in an order that we do not know.
    unordered: Vec<Problem>,
    others: Vec<Problem>,
    /// How many GPUs the other entries name.
    tied: usize,
    /// How many of the `others` stand for some GPU.
    untied: usize,
}

impl Doubts {
    pub fn is_certain(&self) -> bool {
        self.unordered.is_empty() && self.others.is_empty()
    }

    pub fn add(&mut self, mut more: Self) {
        self.unordered.append(&mut more.unordered);
        self.others.append(&mut more.others);
        self.tied += more.tied;
        self.untied += more.untied;
    }

    /// For `tied` GPUs that have a name, beside some that have not answered.
    pub fn about_nameless(tied: usize, nameless: &[&Gpu]) -> Self {
        let problem = |gpu: &&Gpu| {
            let message = format!("GPU {} is visible, and has not answered", gpu.index);
            Problem::new(ProblemKind::Unattributed, message)
        };
        let others = nameless.iter().map(problem).collect();
        Self { unordered: Vec::new(), others, tied, untied: nameless.len() }
    }

    /// How many GPUs the entries stand for.
    pub fn meant(&self) -> usize {
        self.tied + self.untied + self.unordered.len()
    }

    /// The order no longer matters once the job has been seen on as many GPUs as it was given.
    pub fn left_by(mut self, totals: &Totals) -> Vec<Problem> {
        if totals.gpus.len() != self.tied + self.unordered.len() {
            self.others.append(&mut self.unordered);
        }
        self.others
    }
}

pub enum Doubt {
    /// CUDA ignores it and all that follows.
    Invalid(&'static str),
    Unordered,
    Other(&'static str),
}

impl Doubt {
    pub fn why(&self) -> &'static str {
        match self {
            Self::Invalid(why) | Self::Other(why) => why,
            Self::Unordered => UNORDERED,
        }
    }
}

/// The UUIDs that `list` names among `gpus`, and the entries in doubt.
pub fn resolve(list: &List, order: Order, gpus: &[&Gpu]) -> (Vec<String>, Doubts) {
    // CUDA ignores everything from an invalid index on; -1 is the usual way to name no GPU.
    let entries = list.text.split(',').map(|entry| entry.trim().trim_matches('"'));
    let entries: Vec<_> =
        entries.take_while(|entry| !["", "-1", "NoDevFiles"].contains(entry)).collect();

    // An index is certain only if the order is known or cannot matter.
    let names_all = (0..gpus.len()).all(|index| entries.contains(&index.to_string().as_str()));
    let is_ordered = order == Order::Known && gpus.iter().all(|gpu| gpu.pci_address.is_some());
    let has_mig = gpus.iter().any(|gpu| gpu.mig.as_ref().is_some_and(|slices| !slices.is_empty()));
    let by_index = |index: usize| match gpus.get(index) {
        _ if has_mig => Err(Doubt::Other("indexes are ambiguous under MIG; use UUIDs")),
        None => Err(Doubt::Invalid("there is no such GPU")),
        Some(_) if !names_all && !is_ordered => Err(Doubt::Unordered),
        Some(gpu) => gpu.uuid.clone().ok_or(Doubt::Other("that GPU has not answered")),
    };

    let (mut uuids, mut doubts) = (Vec::new(), Doubts::default());
    for entry in &entries {
        let problem = |why| {
            let message = format!("{entry:?} in {} cannot be tied to a GPU: {why}", list.name);
            Problem::new(ProblemKind::Unattributed, message)
        };
        match entry.parse().map_or_else(|_| by_name(entry, gpus), by_index) {
            Ok(uuid) => uuids.push(uuid),
            Err(Doubt::Unordered) if order == Order::EitherVendor => doubts.unordered.push(problem(
                "ROCR_VISIBLE_DEVICES is the same, so it may be either vendor's; unset one of them",
            )),
            Err(Doubt::Unordered) => doubts.unordered.push(problem(UNORDERED)),
            Err(Doubt::Other(why)) => {
 doubts.others.push(problem(why));
 doubts.untied += 1;
}
            Err(Doubt::Invalid(why)) => {
                doubts.others.push(problem(why));
                break;
            }
        }
    }
    doubts.tied = uuids.len();
    (uuids, doubts)
}

pub fn by_name(entry: &str, gpus: &[&Gpu]) -> Result<String, Doubt> {
    // Before driver 470 a slice was named `MIG-<its GPU's UUID>/<GPU instance>/<compute instance>`.
    let parent = entry.strip_prefix("MIG-").and_then(|rest| Some(rest.split_once('/')?.0));
    let prefix = parent.unwrap_or(entry).to_lowercase();
    let slices = gpus.iter().flat_map(|gpu| gpu.mig.iter().flatten()).map(|slice| &slice.uuid);
    let all = gpus.iter().filter_map(|gpu| gpu.uuid.as_ref()).chain(slices);
    // The UUID of a GPU's first partition starts those of its others.
    if let Some(uuid) = all.clone().find(|uuid| uuid.to_lowercase() == prefix) {
        return Ok(uuid.clone());
    }
    match all.filter(|uuid| uuid.to_lowercase().starts_with(&prefix)).collect::<Vec<_>>()[..] {
        [uuid] => Ok(uuid.clone()),
        [] if gpus.iter().any(|gpu| gpu.uuid.is_none()) => {
            Err(Doubt::Other("no UUID that is known starts with it"))
        }
        [] => Err(Doubt::Invalid("no UUID starts with it")),
        _ => Err(Doubt::Invalid("several UUIDs start with it")),
    }
}
