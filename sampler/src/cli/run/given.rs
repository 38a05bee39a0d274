//! Ties the entries of `CUDA_VISIBLE_DEVICES` to UUIDs, where that can be done for certain.

use gpu_sampler_client::{Gpu, GpuStatus, Problem, ProblemKind, Sample};

/// The UUIDs that `list` names, and a problem for each entry in doubt. `by_bus` tells whether
/// `CUDA_DEVICE_ORDER` is `PCI_BUS_ID`.
pub fn resolve(list: &str, by_bus: bool, sample: &Sample) -> (Vec<String>, Vec<Problem>) {
    // CUDA ignores everything from an invalid index on; -1 is the usual way to name no GPU.
    let entries = list.split(',').map(|entry| entry.trim().trim_matches('"'));
    let entries: Vec<_> =
        entries.take_while(|entry| !["", "-1", "NoDevFiles"].contains(entry)).collect();
    let mut gpus: Vec<&Gpu> =
        sample.gpus.iter().filter(|gpu| gpu.status != GpuStatus::NoPermission).collect();
    gpus.sort_by_key(|gpu| &gpu.pci_address);

    // CUDA counts fastest first, so an index is certain only if the order is set or cannot matter.
    let names_all = (0..gpus.len()).all(|index| entries.contains(&index.to_string().as_str()));
    let is_ordered = by_bus && gpus.iter().all(|gpu| gpu.pci_address.is_some());
    let has_mig = gpus.iter().any(|gpu| gpu.mig.as_ref().is_some_and(|slices| !slices.is_empty()));
    let by_index = |index: usize| match gpus.get(index) {
        None => Err("there is no such GPU"),
        Some(_) if has_mig => Err("indexes are ambiguous under MIG; use UUIDs"),
        Some(_) if !names_all && !is_ordered => {
            Err("CUDA's order may differ from ours; use UUIDs or CUDA_DEVICE_ORDER=PCI_BUS_ID")
        }
        Some(gpu) => gpu.uuid.clone().ok_or("that GPU has not answered"),
    };
    let by_prefix = |prefix: &str| {
        let slices = gpus.iter().flat_map(|gpu| gpu.mig.iter().flatten()).map(|slice| &slice.uuid);
        let all = gpus.iter().filter_map(|gpu| gpu.uuid.as_ref()).chain(slices);
        match all
            .filter(|uuid| uuid.to_lowercase().starts_with(&prefix.to_lowercase()))
            .collect::<Vec<_>>()[..]
        {
            [uuid] => Ok(uuid.clone()),
            [] => Err("no UUID starts with it"),
            _ => Err("several UUIDs start with it"),
        }
    };

    let (mut uuids, mut problems) = (Vec::new(), Vec::new());
    for entry in &entries {
        match entry.parse().map_or_else(|_| by_prefix(entry), by_index) {
            Ok(uuid) => uuids.push(uuid),
            Err(why) => {
                let message =
                    format!("{entry:?} in CUDA_VISIBLE_DEVICES cannot be tied to a GPU: {why}");
                problems.push(Problem::new(ProblemKind::Unattributed, message));
            }
        }
    }
    (uuids, problems)
}
