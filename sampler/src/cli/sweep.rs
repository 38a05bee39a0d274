//! `sweep`, which a timer runs on one host.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use gpu_sampler_client::Problem;
use gpu_sampler_cluster::Listener;
use gpu_sampler_cluster::sweep::{self, Action, Plan};

use super::cluster_args::SweepOptions;
use super::progress::Progress;
use super::{readable_report_dir, usage, when};
use crate::site::Site;
use crate::slurm::commands::Installation;
use crate::slurm::privacy;

pub fn main(site: &Site, options: &SweepOptions) -> Result<ExitCode, Problem> {
    let slurm = Installation::find();
    let length =
        |name| site.setting(name, when::length).map(Option::unwrap_or_default).map_err(usage);
    let wait = length("ACTION_TIMEOUT")?;
    let action = |name| site.setting(name, |text| Action::parse(text, wait)).map_err(usage);
    let plan = Plan {
        report_dir: readable_report_dir(&options.folder, site)?.into(),
        state_dir: site.state_dir.clone(),
        on_idle: action("ON_IDLE")?,
        idle_after: length("IDLE_AFTER")?,
        on_end: action("ON_END")?,
        keep_records: site.setting("KEEP_RECORDS", when::long_length).map_err(usage)?,
        slurm_user: slurm.configuration_file().and_then(|file| privacy::slurm_user(&file)),
        is_dry: options.dry_run,
    };
    if plan.idle_after.is_zero() {
        return Err(usage("GPU_SAMPLER_IDLE_AFTER: at 0, a busy job would be idle too"));
    }
    let progress = Progress::new();
    let tell = |line: String| {
        progress.clear();
        let _ = writeln!(io::stdout(), "{line}");
    };
    match sweep::sweep(&plan, &slurm, &progress, &tell) {
        Ok(true) => return Ok(ExitCode::SUCCESS),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            tell("Another sweep is running.".into());
            return Ok(ExitCode::SUCCESS);
        }
        Err(error) => progress.complain(error.to_string()),
        Ok(false) => {}
    }
    Ok(ExitCode::FAILURE)
}
