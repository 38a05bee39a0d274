//! Whether whole jobs are accounted for: the hooks, the settings file and the report folder.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpu_sampler_client::{Gpu, Settings};
use gpu_sampler_node::settings_file;
use wildmatch::WildMatch;

use super::finding::{Finding, Level};
use super::gpu_list;
use crate::deadline;
use crate::job_record::{folder, outbox};
use crate::site::Site;
use crate::slurm::commands::{self, Installation};
use crate::slurm::privacy;

const FOLDER_WAIT: Duration = Duration::from_secs(3);
const NONE: &str = "Nothing: this is about gpu-sampler's records of jobs.";
const SET_UP: &str = "In slurm.conf set Prolog=PREFIX/bin/gpu-sampler-prolog, Epilog=PREFIX/bin/gpu-sampler-epilog \
                      and PrologFlags=Alloc, and reconfigure.";

pub fn findings(settings: &Settings, site: &Site, gpus: &[Gpu]) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let (_, Some(complaint)) = settings_file::read() {
        findings.push(
            Finding::new(Level::Warning, "settings_file", complaint + ".")
                .means(NONE, "Mend the file."),
        );
    }
    let slurmd = commands::slurmd();
    let configuration = slurmd.and_then(|slurmd| {
        Installation::of(Some(slurmd)).run("scontrol", &["show", "config"]).ok().map(Configuration)
    });
    let hooks = configuration.as_ref().map(hooks);
    let has_hooks = hooks.as_ref().is_some_and(|finding| finding.level != Level::Info);
    findings.extend(hooks);
    if let Some(slurmd) = slurmd.filter(|_| has_hooks && !gpus.is_empty()) {
        findings.push(gpu_list::finding(slurmd, gpus));
    }
    let slurm_hides_jobs =
        configuration.is_some_and(|it| it.values("PrivateData").any(privacy::names_jobs));
    findings.extend(privacy(site, slurm_hides_jobs));
    match &site.report_dir {
        Some(folder) => findings.push(self::folder(folder, outbox::waiting(&settings.run_dir))),
        None if has_hooks => findings.push(
            Finding::new(
                Level::Warning,
                "report_folder",
                "No report folder is set here, so no record of a job is kept.",
            )
            .means(NONE, "Set GPU_SAMPLER_REPORT_DIR in /etc/gpu-sampler.conf."),
        ),
        None => {}
    }
    findings
}

/// The output of `scontrol show config`.
struct Configuration(String);

impl Configuration {
    fn values(&self, wanted: &str) -> impl Iterator<Item = &str> {
        let pairs = self.0.lines().filter_map(|line| line.split_once('='));
        pairs
            .filter(move |(name, _)| name.trim().split('[').next() == Some(wanted))
            .map(|(_, value)| value.trim())
    }
}

fn hooks(configuration: &Configuration) -> Finding {
    let values = |name| configuration.values(name);
    let [prolog, epilog] = [("Prolog", "gpu-sampler-prolog"), ("Epilog", "gpu-sampler-epilog")]
        .map(|(name, hook)| values(name).flat_map(matches).any(|script| runs(&script, hook)));
    let starts_at_once = values("PrologFlags").any(|flags| flags.contains("Alloc"));
    let (level, message) = match (prolog, epilog, starts_at_once) {
        (true, true, true) => {
            return Finding::new(
                Level::Ok,
                "hooks",
                "Slurm runs both hooks, so whole jobs are accounted for.",
            );
        }
        (true, true, false) => (
            Level::Warning,
            "Without PrologFlags=Alloc, a job's time before its first step is missed.",
        ),
        (false, false, _) => {
            (Level::Info, "Slurm runs neither hook, so whole jobs are not accounted for.")
        }
        (true, false, _) => {
            (Level::Warning, "Slurm runs the Prolog hook, and not the Epilog hook.")
        }
        (false, true, _) => {
            (Level::Warning, "Slurm runs the Epilog hook, and not the Prolog hook.")
        }
    };
    Finding::new(level, "hooks", message).means(NONE, SET_UP)
}

/// Slurm takes a pattern for a hook.
fn matches(pattern: &str) -> Vec<PathBuf> {
    let pattern = Path::new(pattern);
    let name = WildMatch::new(&pattern.file_name().unwrap_or_default().to_string_lossy());
    let files = pattern.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    files
        .filter(|file| name.matches(&file.file_name().to_string_lossy()))
        .map(|file| file.path())
        .collect()
}

/// The hook itself, or a site's script that names it.
fn runs(script: &Path, hook: &str) -> bool {
    let is_hook = script.to_string_lossy().ends_with(hook) && script.exists();
    is_hook || fs::read_to_string(script).is_ok_and(|text| text.contains(hook))
}

/// `None` where nothing is private.
fn privacy(site: &Site, slurm_hides_jobs: bool) -> Option<Finding> {
    let finding = |level, message: &str| Finding::new(level, "privacy", message);
    if !site.private_records.unwrap_or(slurm_hides_jobs) {
        let message =
            "Slurm hides each user's jobs, but GPU_SAMPLER_PRIVATE_RECORDS opens their records.";
        return slurm_hides_jobs.then(|| finding(Level::Info, message));
    }
    // The report folder has a finding of its own if nothing can be written there.
    let report_dir = site.report_dir.clone()?;
    let has_acls = deadline::within(FOLDER_WAIT, move || folder::has_acls(&report_dir))?.ok()?;
    Some(match has_acls {
        true => finding(Level::Ok, "Records are private, and each job's owner can read its own."),
        false => finding(
            Level::Warning,
            "Records are private, and the report folder has no POSIX ACLs, so only root can read them.",
        )
        .means(NONE, "Use a file system with POSIX ACLs, or set GPU_SAMPLER_PRIVATE_RECORDS=0."),
    })
}

fn folder(folder: &Path, waiting: usize) -> Finding {
    let path = folder.to_owned();
    let fault = deadline::within(FOLDER_WAIT, move || fault_of(&path));
    match fault.unwrap_or(Some("does not answer".into())) {
        None => Finding::new(
            Level::Ok,
            "report_folder",
            format!(
                "The report folder {folder:?} is fit for records. Records that wait on this node: {waiting}."
            ),
        ),
        Some(fault) => {
            let message = format!(
                "The report folder {folder:?} {fault}. Records that wait on this node: {waiting}."
            );
            let remedy =
                "Give the absolute path of a folder with free space, to which only root can write.";
            Finding::new(Level::Warning, "report_folder", message).means(NONE, remedy)
        }
    }
}

fn fault_of(folder: &Path) -> Option<String> {
    match folder.metadata() {
        _ if folder.is_relative() => Some("is not an absolute path".into()),
        Err(error) => Some(format!("cannot be reached: {error}")),
        Ok(found) if found.mode() & 0o022 != 0 => {
            Some("is open to other users, who can plant records".into())
        }
        // Only root's attempt says what the agent can do.
        Ok(_) if !rustix::process::geteuid().is_root() => None,
        Ok(_) => crate::draft::draft(folder, "\n")
            .err()
            .map(|error| format!("cannot be written to: {error}")),
    }
}
