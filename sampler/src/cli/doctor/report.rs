//! What `doctor` prints.

use std::io::stdout;

use anstyle::Style;
use gpu_sampler_client::{Problem, Source};
use gpu_sampler_protocol::probe::{Listing, RecordSize};
use serde_json::{Value, json};

use super::examination::Examination;
use super::finding::{Finding, Level};
use super::lists::{declared_bytes, parts};
use super::slurm::Daemon;
use crate::cli::outcome::Exit;
use crate::cli::table::{WARNING, columns, wrapped};
use crate::cli::units;
use crate::json;

const INDENT: &str = "         ";

fn verdict(exit: Exit) -> &'static str {
    match exit {
        Exit::Complete => "No warnings: this node is fit for GPU accounting.",
        Exit::Partial => "gpu-sampler can sample this node, but see the warnings.",
        Exit::SamplerFailed => "The driver crashes or hangs. It is not safe to call.",
        Exit::Usage | Exit::NothingToSample => "There is nothing to sample.",
    }
}

pub fn text(examination: &Examination, findings: &[Finding], exit: Exit) -> String {
    let mut page = String::new();
    if examination.outcome.source() == Source::Simulated {
        page += &format!("{WARNING}The driver is simulated: no figure is real.{WARNING:#}\n\n");
    }
    if !examination.lists.is_empty() {
        let rows =
            examination.lists.chunk_by(|a, b| parts(a.0).0 == parts(b.0).0).map(|versions| {
                let cells = versions.iter().map(|(_, listing)| cell(listing));
                [parts(versions[0].0).0.to_owned()].into_iter().chain(cells).collect()
            });
        page += &(columns(&["PROCESS LIST", "UNVERSIONED", "_v2", "_v3"], rows) + "\n");
    }
    if !examination.timings.is_empty() {
        let rows = examination
            .timings
            .iter()
            .map(|timing| vec![timing.call.clone(), units::microseconds(timing.microseconds)]);
        page += &(columns(&["CALL", ">SLOWEST"], rows) + "\n");
    }
    for (place, finding) in findings.iter().enumerate() {
        let style = if finding.level >= Level::Warning { WARNING } else { Style::new() };
        page += &wrapped(
            &format!("{style}{:9}{style:#}{}", finding.level.name(), finding.message),
            INDENT,
            stdout(),
        );
        // Findings of one kind share their explanation.
        let is_repeated = findings
            .get(place + 1)
            .is_some_and(|next| (next.impact, next.remedy) == (finding.impact, finding.remedy));
        for (heading, text) in
            [("For a direct caller", finding.impact), ("What to do", finding.remedy)]
        {
            if let Some(text) = text.filter(|_| !is_repeated) {
                page += &wrapped(&format!("{INDENT}{heading}: {text}"), INDENT, stdout());
            }
        }
    }
    format!("{page}\n{}\n", verdict(exit))
}

fn cell(listing: &Result<Listing, Problem>) -> String {
    match listing {
        Ok(Listing::Answered(RecordSize::Exactly(bytes))) => format!("{bytes} bytes"),
        Ok(Listing::Answered(RecordSize::AtLeast(bytes))) => format!("{bytes} bytes or more"),
        Ok(Listing::Answered(RecordSize::Unknown)) => "not measured".into(),
        _ => state(listing).into(),
    }
}

fn state(listing: &Result<Listing, Problem>) -> &'static str {
    match listing {
        Ok(Listing::Missing) => "missing",
        Ok(Listing::Unsupported) => "unsupported",
        Ok(Listing::Failed(_)) => "failed",
        Ok(Listing::Undecodable(_)) => "undecodable",
        Ok(Listing::Answered(_)) => "ok",
        Err(problem) => problem.kind.name(),
    }
}

pub fn json(
    examination: &Examination,
    daemons: &[Daemon],
    findings: &[Finding],
    exit: Exit,
) -> Value {
    let list = |(function, listing): &(&str, Result<Listing, Problem>)| {
        let (exactly, at_least) = match listing {
            Ok(Listing::Answered(RecordSize::Exactly(bytes))) => (Some(bytes), Some(bytes)),
            Ok(Listing::Answered(RecordSize::AtLeast(bytes))) => (None, Some(bytes)),
            _ => (None, None),
        };
        json!({
            "symbol": function,
            "state": state(listing),
            "declared_bytes": declared_bytes(function),
            "record_bytes": exactly,
            "record_bytes_at_least": at_least,
        })
    };
    let finding = |finding: &Finding| {
        let Finding { level, check, message, impact, remedy } = finding;
        json!({ "level": level.name(), "check": check, "message": message, "impact": impact, "remedy": remedy })
    };
    let daemon = |Daemon { process, libraries }: &Daemon| {
        json!({
            "pid": process.pid,
            "program": process.name,
            "proxy": libraries.as_ref().map(|found| found.has_proxy),
            "vendor_libraries": libraries.as_ref().map(|found| &found.vendor),
        })
    };
    let mut report = examination.outcome.json();
    for (gpu, listed) in report["gpus"].as_array_mut().into_iter().flatten().zip(examination.gpus())
    {
        gpu["persistence_mode"] = json!(examination.persistence.get(&listed.index));
    }
    let (library, system) = (&examination.library, rustix::system::uname());
    let calls = examination
        .timings
        .iter()
        .map(|timing| json!({ "call": timing.call, "slowest_microseconds": timing.microseconds }));
    let more = json!({
        "exit_code": exit as u8,
        "verdict": verdict(exit),
        "findings": findings.iter().map(finding).collect::<Value>(),
        "gpu_sampler_version": env!("CARGO_PKG_VERSION"),
        "system": { "kernel": system.release().to_string_lossy(), "machine": system.machine().to_string_lossy() },
        "library": { "path": library.path, "version": library.version, "kernel_module_version": examination.kernel_version },
        "lists": examination.lists.iter().map(list).collect::<Value>(),
        "calls": calls.collect::<Value>(),
        "slurm": daemons.iter().map(daemon).collect::<Value>(),
    });
    json::joined([report, more])
}
