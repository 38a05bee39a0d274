//! The slices of a GPU in MIG mode. They are listed afresh each time, since a change of layout
//! invalidates or reuses their handles.

use gpu_sampler_nvml_abi::{NVML_ERROR_NO_PERMISSION, NVML_ERROR_NOT_FOUND};
use gpu_sampler_protocol::{Gpu, Slice, limits};

use super::calls::{Calls, Device};
use super::failure::{Failure, Queried};
use super::gpm::Gpm;
use super::processes;
use super::query::{self, Query, at_most};

/// Fills in `gpu.mig` and `gpu.processes`. Only a slice's own handle is sure to be allowed.
pub fn sample(query: &mut Query, device: Device, gpm: &mut Gpm, gpu: &mut Gpu) -> Queried<()> {
    let found = enumerate(query.calls, device, &mut gpu.has_hidden_slices);
    let Some(found) = query.field("MIG layout", found)? else { return Ok(()) };
    let everything = query.detail.meters;
    let busy =
        if everything { gpm.busy_percent(query, device, &found)? } else { vec![None; found.len()] };

    let (mut slices, mut all_processes, mut refusal) = (Vec::new(), Some(Vec::new()), None);
    for ((handle, uuid), busy) in found.into_iter().zip(busy) {
        let mut slice = Slice::default();
        let memory = everything.then(|| query::memory(query.calls, handle));
        let size = memory.as_ref().and_then(|memory| Some(memory.as_ref().ok()?.0));
        let listed = processes::list(query, handle, size.or(gpu.memory_total_bytes));
        if listed.as_ref().is_err_and(|failure| failure.is(NVML_ERROR_NO_PERMISSION)) {
            (gpu.has_hidden_slices, refusal) = (true, listed.err());
            continue;
        }
        if let Some(memory) = memory {
            (slice.memory_total_bytes, slice.memory_used_bytes) =
                query.field("slice memory", memory)?.unzip();
        }
        slice.utilization_percent = busy;
        all_processes =
            all_processes.zip(query.field("process list", listed)?).map(|(mut all, own)| {
                all.extend(own.into_iter().map(|mut process| {
                    process.mig_uuid = Some(uuid.clone());
                    process
                }));
                all
            });
        slice.uuid = uuid;
        slices.push(slice);
    }
    if let (true, Some(refusal)) = (slices.is_empty(), refusal) {
        all_processes = query.field("process list", Err(refusal))?;
    }
    if let Some(all) = &mut all_processes {
        all.sort_by(|a, b| (a.pid, &a.mig_uuid).cmp(&(b.pid, &b.mig_uuid)));
    }
    (gpu.mig, gpu.processes) = (Some(slices), all_processes);
    Ok(())
}

/// Sets `has_hidden` if a slice belongs to another cgroup.
pub fn enumerate(
    calls: &mut Calls,
    gpu: Device,
    has_hidden: &mut bool,
) -> Queried<Vec<(Device, String)>> {
    let slots = calls.get(
        calls.table.nvmlDeviceGetMaxMigDeviceCount,
        gpu,
        at_most(limits::SLICES as u32),
    )?;
    let mut slices: Vec<(Device, String)> = Vec::new();
    for slot in 0..slots {
        let handle = match calls.slice(gpu, slot) {
            Err(hole) if hole.is(NVML_ERROR_NOT_FOUND) => continue,
            outcome => outcome,
        };
        let (handle, uuid) = match handle.and_then(|it| Ok((it, query::uuid(calls, it)?))) {
            Err(failure) if failure.is(NVML_ERROR_NO_PERMISSION) => {
                *has_hidden = true;
                continue;
            }
            outcome => outcome?,
        };
        if slices.iter().any(|(_, known)| *known == uuid) {
            return Err(Failure::nonsense(
                calls.table.nvmlDeviceGetUUID.name,
                "two slices one UUID",
            ));
        }
        slices.push((handle, uuid));
    }
    Ok(slices)
}
