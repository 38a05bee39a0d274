//! Fetches the driver's utilisation rows, and sorts out the junk.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gpu_sampler_nvml_abi::NVML_ERROR_NOT_FOUND;
use gpu_sampler_protocol::{Gpu, Problem, ProblemKind, limits};

use super::calls::{Calls, Device, Row};
use super::failure::{Failure, Queried};
use super::query::{Query, percent};
use crate::backend::attribution::{Doubt, Usage};
use crate::backend::fill::FILL;

/// How far outside the window a row's timestamp may lie, in microseconds.
const TIMESTAMP_SLACK: u64 = 2_000_000;

/// The rows of the last `window`. Some GPUs give them only through the newer call, so that is
/// asked too, until the older one has shown that it works.
pub fn fetch(
    calls: &mut Calls,
    device: Device,
    window: Duration,
    older_call_works: &mut bool,
) -> Queried<Usage> {
    let since = microseconds_now().saturating_sub(window.as_micros() as u64);
    let sorted_out = |rows: Queried<Vec<Row>>| match rows {
        Err(failure) if failure.is(NVML_ERROR_NOT_FOUND) => Ok(Usage::default()),
        rows => {
            let times =
                since.saturating_sub(TIMESTAMP_SLACK)..=microseconds_now() + TIMESTAMP_SLACK;
            rows.map(|rows| means(&rows, &times))
        }
    };
    let older = sorted_out(calls.rows(device, since));
    *older_call_works |= older.as_ref().is_ok_and(Usage::has_work);
    let gave_nothing = match &older {
        Ok(usage) => !*older_call_works && !usage.has_junk,
        Err(failure) => failure.is_unsupported(),
    };
    if !gave_nothing {
        return older;
    }
    match sorted_out(calls.newer_rows(device, since)) {
        Ok(newer) if older.is_err() || newer.has_work() => Ok(newer),
        Err(failure) if older.is_err() || failure.is_lost_gpu() => Err(failure),
        _ => older,
    }
}

pub fn explain(query: &Query, gpu: &Gpu, doubt: Doubt) -> Problem {
    let (index, call) = (gpu.index, query.calls.table.nvmlDeviceGetProcessUtilization.name);
    let unknown = format!("the SM use of GPU {index} is unknown");
    let unattributed = |what: String| {
        Problem::new(ProblemKind::Unattributed, what + ". Sample from the host's PID namespace")
    };
    let problem = match doubt {
        Doubt::Junk => Failure::nonsense(call, "impossible rows").problem(unknown),
        Doubt::BusyWithoutRows if gpu.processes.as_ref().is_some_and(Vec::is_empty) => {
            unattributed(format!("GPU {index} is busy, and lists no process"))
        }
        Doubt::BusyWithoutRows => {
            Failure::nonsense(call, "no work by any process while the GPU was busy")
                .problem(unknown)
        }
        Doubt::Stray(pid, sm) => unattributed(format!(
            "pid {pid} used {sm}% of GPU {index} and is not in its process list: it has exited, or \
             belongs to another PID namespace"
        )),
    };
    problem.on(gpu.id())
}

/// The mean of each pid's valid rows. Junk is dropped, not clamped.
fn means(rows: &[Row], times: &RangeInclusive<u64>) -> Usage {
    let mut sums = BTreeMap::<u32, ([Option<u32>; 4], u32)>::new();
    let mut has_junk = false;
    for row in rows {
        let unused = |byte| row.pid.to_ne_bytes() == [byte; 4] && row.smUtil == row.pid;
        if (1..=limits::PID).contains(&row.pid)
            && row.smUtil <= 100
            && times.contains(&row.timeStamp)
        {
            let (sums, count) = sums.entry(row.pid).or_insert(([Some(0); 4], 0));
            for (sum, value) in
                sums.iter_mut().zip([row.smUtil, row.memUtil, row.encUtil, row.decUtil])
            {
                *sum = sum.zip(percent(value)).map(|(sum, value)| sum + u32::from(value));
            }
            *count += 1;
        } else {
            // A driver may count the rows that it left zeroed, or untouched after its last.
            let is_padding = unused(0) || (unused(FILL) && !sums.is_empty());
            has_junk |= !is_padding;
        }
    }
    let mean = |(pid, (sums, count)): (u32, ([Option<u32>; 4], u32))| {
        (pid, sums.map(|sum| Some(((sum? + count / 2) / count) as u8)))
    };
    Usage { rows: sums.into_iter().map(mean).collect(), has_junk, busy_percent: None }
}

fn microseconds_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}
