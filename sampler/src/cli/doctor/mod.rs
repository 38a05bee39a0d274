//! `doctor`: is this node's driver safe to call? Every call is made in a sampler.

mod accounting;
mod driver;
mod examination;
mod finding;
mod gpu_list;
mod lists;
mod report;
mod slurm;

use gpu_sampler_client::Settings;

use super::args::{Doctor, Format};
use super::outcome::Exit;
use super::sink::Sink;
use crate::site::Site;
use examination::Examination;
use finding::Level;

pub fn main(settings: Settings, site: &Site, options: &Doctor) -> Exit {
    let (examination, daemons) = (Examination::make(&settings), slurm::daemons());
    let mut findings = driver::findings(&examination);
    findings.extend(lists::findings(&examination));
    findings.extend(driver::run_folder(&settings));
    if !daemons.is_empty() && examination.outcome.sample.is_some() {
        findings.push(driver::count(examination.gpus(), &settings));
    }
    let of_slurm = slurm::findings(&daemons, options.require_proxy);
    // Whoever requires the proxy asks about Slurm, which it shields from these.
    if options.require_proxy && of_slurm.iter().all(|finding| finding.level == Level::Ok) {
        let shielded =
            findings.iter_mut().filter(|it| ["record_size", "missing_symbol"].contains(&it.check));
        shielded.for_each(|finding| finding.level = finding.level.min(Level::Info));
    }
    findings.extend(of_slurm);
    findings.extend(slurm::namespaces(&daemons, &settings, options.require_proxy));
    findings.extend(accounting::findings(&settings, site, examination.gpus()));

    let exit = match examination.outcome.exit() {
        _ if examination.outcome.sample.is_none() => examination.outcome.exit(),
        Exit::NothingToSample => Exit::NothingToSample,
        _ if findings.iter().any(|finding| finding.level >= Level::Warning) => Exit::Partial,
        _ => Exit::Complete,
    };
    let text = match options.json {
        true => format!("{:#}\n", report::json(&examination, &daemons, &findings, exit)),
        false => report::text(&examination, &findings, exit),
    };
    let format = Format::default();
    Sink::open(&format, false).map_or(exit, |mut sink| sink.write_text(&text).exit(exit))
}
