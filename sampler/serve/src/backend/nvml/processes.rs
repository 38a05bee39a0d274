//! The compute, graphics and MPS lists of one device, merged.

use std::collections::BTreeMap;
use std::fs;

use gpu_sampler_protocol::{Kinds, Problem, ProblemKind, Process};

use super::calls::{Calls, Device};
use super::failure::{Failure, Queried};
use super::query::Query;
use super::records::{self, List, MAX_RECORD_BYTES, Undecodable};

/// The first of three symbol versions that the driver supports. `_v2` leads because it is the
/// one whose declared layout never changed.
macro_rules! first_supported {
    ($calls:expr, $device:expr, $first:ident $(, $next:ident)*) => {{
        let mut outcome = decoded($calls.table.$first.name, $calls.records($calls.table.$first, $device));
        $(if outcome.as_ref().is_err_and(Failure::is_unsupported) {
            outcome = decoded($calls.table.$next.name, $calls.records($calls.table.$next, $device));
        })*
        outcome
    }};
}

fn compute(calls: &mut Calls, device: Device) -> Queried<List> {
    first_supported!(
        calls,
        device,
        nvmlDeviceGetComputeRunningProcesses_v2,
        nvmlDeviceGetComputeRunningProcesses_v3,
        nvmlDeviceGetComputeRunningProcesses
    )
}

fn graphics(calls: &mut Calls, device: Device) -> Queried<List> {
    first_supported!(
        calls,
        device,
        nvmlDeviceGetGraphicsRunningProcesses_v2,
        nvmlDeviceGetGraphicsRunningProcesses_v3,
        nvmlDeviceGetGraphicsRunningProcesses
    )
}

fn mps(calls: &mut Calls, device: Device) -> Queried<List> {
    first_supported!(
        calls,
        device,
        nvmlDeviceGetMPSComputeRunningProcesses_v2,
        nvmlDeviceGetMPSComputeRunningProcesses_v3,
        nvmlDeviceGetMPSComputeRunningProcesses
    )
}

pub fn decoded(call: &'static str, raw: Queried<(&[u8], usize)>) -> Queried<List> {
    let (buffer, count) = raw?;
    records::decode(buffer, count).map_err(|error| {
        let what = match error {
            Undecodable::NoSizeFits => {
                format!("records that fit no size from 16 to {MAX_RECORD_BYTES} bytes")
            }
            Undecodable::Ambiguous(a, b) => format!("records that could be {a} or {b} bytes long"),
        };
        Failure::nonsense(call, what)
    })
}

/// The processes of `device` by rising pid, without SM use. One failed list fails them all,
/// because the rest would pass for the whole.
pub fn list(query: &mut Query, device: Device, memory_total: Option<u64>) -> Queried<Vec<Process>> {
    let mut merged = BTreeMap::<u32, Process>::new();
    let mut add = |list: List, mark: fn(&mut Kinds)| {
        *query.record_bytes = list.record_bytes.map(|bytes| bytes as u16).or(*query.record_bytes);
        for record in list.records {
            let process = merged.entry(record.pid).or_default();
            process.pid = record.pid;
            // Each list carries the process's whole memory, so they do not add up.
            process.memory_bytes = process.memory_bytes.max(record.memory_bytes);
            mark(&mut process.kinds);
        }
    };
    let if_supported = |outcome: Queried<List>| match outcome {
        Err(failure) if failure.is_unsupported() => {
            Ok(List { records: vec![], record_bytes: None })
        }
        outcome => outcome,
    };
    add(compute(query.calls, device)?, |kinds| kinds.compute = true);
    add(if_supported(graphics(query.calls, device))?, |kinds| kinds.graphics = true);
    add(if_supported(mps(query.calls, device))?, |kinds| kinds.mps = true);

    let has_mps_clients = merged.values().any(|process| process.kinds.mps);
    let mut impossible = false;
    for process in merged.values_mut() {
        process.kinds.mps_server =
            has_mps_clients && !process.kinds.mps && is_mps_server(process.pid);
        let too_much = |bytes: &mut u64| memory_total.is_some_and(|total| *bytes > total);
        impossible |= process.memory_bytes.take_if(too_much).is_some();
    }
    if impossible {
        let index = query.gpu.index;
        let message = format!("a process is listed with more memory than GPU {index} has");
        query.problems.push(Problem::new(ProblemKind::Implausible, message).on(query.gpu.clone()));
    }
    Ok(merged.into_values().collect())
}

/// NVML lists the server like any compute process, so only its name tells.
fn is_mps_server(pid: u32) -> bool {
    fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name.starts_with(b"nvidia-cuda-mps"))
}
