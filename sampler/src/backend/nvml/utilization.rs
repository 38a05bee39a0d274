//! Turns the driver's utilisation rows into each process's SM use.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use gpu_sampler_nvml_abi::NVML_ERROR_NOT_FOUND;
use gpu_sampler_protocol::{Problem, ProblemKind, Process, limits};

use super::calls::{Device, Row};
use super::failure::{Failure, Queried};
use super::query::Query;
use super::records::FILL;

/// The driver adds a row about five times a second. A shorter window could fall between two,
/// and a busy process would read as idle.
const SHORTEST_WINDOW: Duration = Duration::from_secs(1);
/// How far outside the window a row's timestamp may lie, in microseconds.
const TIMESTAMP_SLACK: u64 = 2_000_000;

/// The time to ask about, given the monotonic time since this GPU was last asked. No row and
/// no step of the wall clock can move it.
pub fn window(since_last: Option<Duration>) -> Duration {
    let longest = Duration::from_millis(limits::WINDOW_MILLISECONDS.into());
    since_last.unwrap_or_default().clamp(SHORTEST_WINDOW, longest)
}

/// Sets `sm_percent` wherever it can be known.
pub fn add(
    query: &mut Query,
    device: Device,
    window: Duration,
    processes: &mut [Process],
    recent_pids: &BTreeMap<u32, Instant>,
) -> Queried<()> {
    let since = microseconds_now().saturating_sub(window.as_micros() as u64);
    let rows = match query.calls.rows(device, since) {
        Err(failure) if failure.is(NVML_ERROR_NOT_FOUND) => Ok(Vec::new()),
        outcome => outcome,
    };
    let Some(rows) = query.field("SM use", rows)? else { return Ok(()) };
    let times = since.saturating_sub(TIMESTAMP_SLACK)..=microseconds_now() + TIMESTAMP_SLACK;
    let (mut means, junk) = means(&rows, &times);

    for process in processes.iter_mut() {
        process.sm_percent = means.remove(&process.pid);
    }
    // A process that has just exited leaves a row behind. Any other row may belong to a listed
    // process under its pid in another namespace, which then is not idle.
    let stray = means.iter().find(|(pid, sm)| **sm > 0 && !recent_pids.contains_key(pid));
    let mut undecided = processes.is_empty();
    for process in processes.iter_mut().filter(|process| process.sm_percent.is_none()) {
        // An MPS client's work is booked to its server.
        if !process.kinds.mps {
            process.sm_percent = (!junk && stray.is_none()).then_some(0);
            undecided |= process.sm_percent.is_none();
        }
    }
    if undecided && junk {
        let call = query.calls.table.nvmlDeviceGetProcessUtilization.name;
        query.field::<()>("SM use", Err(Failure::nonsense(call, "impossible rows")))?;
    } else if undecided && let Some((pid, sm)) = stray {
        let message = format!(
            "pid {pid} used {sm}% of GPU {} and is not in its process list: it has exited, or \
             belongs to another PID namespace. Sample from the host's namespace",
            query.gpu.index
        );
        query.problems.push(Problem::new(ProblemKind::Unattributed, message).on(query.gpu.clone()));
    }
    Ok(())
}

/// The mean of each pid's valid rows, and whether any row was junk. Junk is dropped, not clamped.
fn means(rows: &[Row], times: &RangeInclusive<u64>) -> (BTreeMap<u32, u8>, bool) {
    let mut sums = BTreeMap::<u32, (u32, u32)>::new();
    let mut junk = false;
    for row in rows {
        let unused = |byte| row.pid.to_ne_bytes() == [byte; 4] && row.smUtil == row.pid;
        if (1..=limits::PID).contains(&row.pid)
            && row.smUtil <= 100
            && times.contains(&row.timeStamp)
        {
            let (sum, count) = sums.entry(row.pid).or_default();
            (*sum, *count) = (*sum + row.smUtil, *count + 1);
        } else {
            // A driver may count the rows that it left zeroed, or untouched after its last.
            let is_padding = unused(0) || (unused(FILL) && !sums.is_empty());
            junk |= !is_padding;
        }
    }
    let mean = |(pid, (sum, count)): (u32, (u32, u32))| (pid, ((sum + count / 2) / count) as u8);
    (sums.into_iter().map(mean).collect(), junk)
}

fn microseconds_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}
