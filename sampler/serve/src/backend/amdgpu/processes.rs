//! The processes that compute on one GPU. Graphics and Vulkan programs are not among them.
//!
//! `sdma_*` is never read, since that waits for a kernel worker.

use gpu_sampler_protocol::{Problem, ProblemKind, Process, limits};

use super::files::{Files, Found};
use super::query::Query;
use super::topology::{KFD, Node};

/// A process has files for every GPU that it may open, so it counts only with memory or a queue.
pub fn list(
    query: &mut Query,
    node: &Node,
    most_bytes: u64,
    is_awake: bool,
) -> Found<Vec<Process>> {
    let (files, folder) = (query.files, format!("{KFD}/proc"));
    let missing = || Problem::new(ProblemKind::QueryFailed, format!("there is no /sys/{folder}"));
    let names = files.list(&folder)?.ok_or_else(missing)?;
    let mut pids: Vec<u32> = names.iter().filter_map(|name| name.parse().ok()).collect();
    pids.retain(|pid| (1..=limits::PID).contains(pid));
    pids.sort_unstable();
    pids.dedup();

    let mut processes = Vec::new();
    for pid in pids {
        // Newer kernels give a process a subfolder for each further context.
        let own = format!("{folder}/{pid}");
        let names = files.list(&own)?.unwrap_or_default();
        let further = names.iter().filter(|name| name.starts_with("context_"));
        let contexts: Vec<_> =
            further.map(|name| format!("{own}/{name}")).chain([own.clone()]).collect();

        let memory = sum(files, &contexts, &format!("vram_{}", node.gpu_id), most_bytes);
        if matches!(memory, Ok(None | Some(0))) && !has_queue(files, &contexts, node)? {
            continue;
        }
        let mut process = Process::default();
        (process.pid, process.kinds.compute) = (pid, true);
        process.memory_bytes = query.field("memory of a process", memory);
        if is_awake && node.compute_units > 0 {
            let file = format!("stats_{}/cu_occupancy", node.gpu_id);
            let units = query.field("occupancy", sum(files, &contexts, &file, node.compute_units));
            let percent = |units| (100 * units + node.compute_units / 2) / node.compute_units;
            process.occupancy_percent = units.map(|units| percent(units) as u8);
        }
        processes.push(process);
    }
    if processes.len() > limits::PROCESSES {
        let why = format!("it has over {} processes", limits::PROCESSES);
        return Err(Problem::new(ProblemKind::Implausible, why));
    }
    Ok(Some(processes))
}

fn sum(files: &Files, contexts: &[String], file: &str, most: u64) -> Found<u64> {
    let mut total = None;
    for context in contexts {
        if let Some(part) = files.number(&format!("{context}/{file}"), most - total.unwrap_or(0))? {
            *total.get_or_insert(0) += part;
        }
    }
    Ok(total)
}

fn has_queue(files: &Files, contexts: &[String], node: &Node) -> Result<bool, Problem> {
    for context in contexts {
        for queue in files.list(&format!("{context}/queues"))?.unwrap_or_default() {
            if files.number(&format!("{context}/queues/{queue}/gpuid"), u64::MAX)?
                == Some(node.gpu_id)
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
