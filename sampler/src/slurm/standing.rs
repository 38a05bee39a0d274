//! What the controller says of one run of a job.

use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gpu_sampler_records::{hostlist, slurm_length};

use super::job::Job;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Standing {
    /// It has been `suspended` for this long in all.
    Running { suspended: Duration },
    /// It had `used` this much time when it was suspended.
    Suspended { used: Duration },
    /// It ended at this second of Unix time, and had `used` this much.
    Ended { at: u64, used: Duration },
    /// It is over on this node, and the controller no longer has its times.
    Forgotten,
}

/// Asks about this job alone. For a list of jobs, `squeue` fetches them all.
pub fn ask(job: &Job) -> io::Result<Standing> {
    let id = format!("--jobs={}", job.id);
    let options = ["--local", "--noheader", "--states=all", &id, "--format=%A %T %M %S %e %N"];
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    match job.slurm.run("squeue", &options) {
        Ok(rows) if !rows.lines().all(is_legible) => {
            Err(io::Error::other("squeue's answer cannot be read"))
        }
        // The id of an array also brings the rows of its other tasks.
        Ok(rows) => {
            let mut standings =
                rows.lines().filter_map(|row| read(row, job.id, &job.node, job.started, now));
            Ok(standings.next().unwrap_or(Standing::Forgotten))
        }
        // The controller forgets a job some minutes after its end.
        Err(error) if error.to_string().contains("Invalid job id") => Ok(Standing::Forgotten),
        Err(error) => Err(error),
    }
}

/// A wrapper around `squeue` may print anything, which must not pass for a forgotten job.
fn is_legible(row: &str) -> bool {
    row.trim().is_empty() || row.split_whitespace().nth(2).and_then(slurm_length).is_some()
}

/// `None` unless `row` is about the run that `started` then on this `node`.
fn read(row: &str, id: u32, node: &str, started: u64, now: u64) -> Option<Standing> {
    let [job, state, used, start, end, nodes @ ..] =
        &row.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let is_here = nodes.iter().filter_map(|it| hostlist::expand(it)).flatten().any(|it| it == node);
    let (used, start) =
        (slurm_length(used).filter(|_| job.parse() == Ok(id))?, start.parse::<u64>().ok()?);
    match *state {
        "SUSPENDED" => is_here.then_some(Standing::Suspended { used }),
        // A job that its user has stopped keeps its GPUs, and its clock runs.
        "RUNNING" | "CONFIGURING" | "STOPPED" | "SIGNALING" | "RESIZING" => {
            let suspended = Duration::from_secs(now.saturating_sub(start)).saturating_sub(used);
            is_here.then_some(Standing::Running { suspended })
        }
        "PENDING" => None,
        _ => (start == started).then_some(Standing::Ended { at: end.parse().ok()?, used }),
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;

    #[test]
    fn only_this_run_on_this_node_counts_and_only_slurm_makes_a_suspension() {
        let seconds = Duration::from_secs;
        for (row, standing) in [
            ("7 RUNNING 1:10 100 900 n[1-3]", Some(Running { suspended: seconds(30) })),
            ("7 STOPPED 1:40 100 900 n2", Some(Running { suspended: seconds(0) })),
            ("7 SUSPENDED 1-01:00:07 100 900 n2", Some(Suspended { used: seconds(90_007) })),
            ("7 COMPLETING 0:20 100 150", Some(Ended { at: 150, used: seconds(20) })),
            ("7 COMPLETED 0:20 160 180 n2", None),
            ("7 PENDING 0:00 N/A N/A", None),
            ("7 RUNNING 0:01 100 900 n[1,3]", None),
            ("70 RUNNING 0:01 100 900 n2", None),
        ] {
            assert_eq!(read(row, 7, "n2", 100, 200), standing, "{row}");
            assert!(is_legible(row));
        }
        assert!(!is_legible("Try again later"));
    }
}
