//! Findings on the functions that list processes, where drivers have broken their interface.

use gpu_sampler_protocol::probe::{Listing, RecordSize};

use super::examination::Examination;
use super::finding::{Finding, Level};
use crate::cli::units;

/// Their headers declare 32-byte records for `_v3`.
const WIDE_DRIVERS: [&str; 3] = ["535.43.02", "535.54.03", "535.86.05"];
const FIRST_WITH_V3: u32 = 510;

const REMEDY: &str = "Keep NVML out of Slurm with the proxy, or change the driver. Among the 535 \
                      drivers, those from 535.104.05 on are sound.";
const OVERRUN: &str = "With two processes on a GPU it reads garbage, and with any its heap is \
                       overrun. slurmstepd dies of that.";

/// The list and the symbol's version, such as `Compute` and `_v3`.
pub fn parts(function: &str) -> (&str, &str) {
    function.trim_start_matches("nvmlDeviceGet").split_once("RunningProcesses").unwrap_or_default()
}

pub fn declared_bytes(function: &str) -> u16 {
    if parts(function).1.is_empty() { 16 } else { 24 }
}

pub fn findings(examination: &Examination) -> Vec<Finding> {
    let version = examination.version().unwrap_or_default();
    let should_have_v3 =
        version.split('.').next().and_then(|major| major.parse().ok()) >= Some(FIRST_WITH_V3);
    let (mut findings, mut absent, mut v3_is_measured) = (Vec::new(), Vec::new(), false);
    for (function, listing) in &examination.lists {
        let (declared, (list, suffix)) = (declared_bytes(function), parts(function));
        let wrong_size = |size: String| {
            let message = format!(
                "{function} writes records of {size} bytes, and callers expect {declared}."
            );
            Finding::new(Level::Warning, "record_size", message).means(OVERRUN, REMEDY)
        };
        v3_is_measured |=
            suffix == "_v3" && matches!(listing, Ok(Listing::Answered(RecordSize::Exactly(_))));
        findings.extend(match listing {
            Ok(Listing::Answered(RecordSize::Exactly(bytes))) if *bytes != declared => {
                Some(wrong_size(bytes.to_string()))
            }
            Ok(Listing::Answered(RecordSize::AtLeast(bytes))) if *bytes > declared => {
                Some(wrong_size(format!("at least {bytes}")))
            }
            Ok(Listing::Missing) if suffix == "_v3" => {
                absent.push(list);
                None
            }
            Ok(Listing::Undecodable(why)) => Some(
                Finding::new(Level::Warning, "record_size", format!("{why}."))
                    .means("It reads garbage for processes.", REMEDY),
            ),
            Ok(Listing::Failed(why)) => Some(
                Finding::new(Level::Info, "list", format!("{why}."))
                    .means("It gets the same error.", "Run doctor as root, outside any job."),
            ),
            Err(problem) => Some(
                Finding::new(
                    Level::Warning,
                    problem.kind.name(),
                    units::sentence(&problem.message),
                )
                .means("The same happens to it when it calls this function.", REMEDY),
            ),
            Ok(_) => None,
        });
    }
    if !absent.is_empty() {
        let message = format!("The library lacks the _v3 process lists ({}).", absent.join(", "));
        findings.push(match should_have_v3 {
            true => Finding::new(Level::Warning, "missing_symbol", message).means(
                "Built with a current header, it does not load: slurmd exits, and jobs are requeued.",
                REMEDY,
            ),
            false => Finding::new(Level::Info, "missing_symbol", message + " They came with driver 510.")
                .means("It works if it was built with this driver's header.", "Use the proxy if Slurm was built with a newer one."),
        });
    }
    if !examination.lists.is_empty()
        && findings.iter().all(|finding| finding.check != "record_size")
    {
        let is_measured = |(_, listing): &(_, _)| {
            matches!(listing, Ok(Listing::Answered(RecordSize::Exactly(_))))
        };
        let is_measured =
            v3_is_measured || (!absent.is_empty() && examination.lists.iter().any(is_measured));
        findings.push(sizes(is_measured, version));
    }
    findings
}

/// When no function was seen to write the wrong size.
fn sizes(is_measured: bool, version: &str) -> Finding {
    let unmeasured = "The record size cannot be measured without two processes on one GPU";
    let again = "To measure it, run doctor while a GPU has two processes.";
    if is_measured {
        Finding::new(Level::Ok, "record_size", "Process records have their documented size.")
    } else if WIDE_DRIVERS.contains(&version) {
        let message = format!("{unmeasured}, but driver {version} is known for 32-byte records.");
        Finding::new(Level::Warning, "record_size", message).means(OVERRUN, REMEDY)
    } else {
        let message = format!("{unmeasured}. This driver is not among the known bad ones.");
        Finding::new(Level::Info, "record_size", message).means("Probably nothing.", again)
    }
}
