//! Whether whole jobs are accounted for: the hooks, the settings file and the report folder.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use gpu_sampler_client::{Gpu, Settings};
use gpu_sampler_os::whole_file::{Draft, Readers};
use gpu_sampler_os::{run_dir, settings_file};
use wildmatch::WildMatch;

use super::finding::{Finding, Level};
use super::gpu_list;
use crate::deadline;
use crate::outbox::Outbox;
use crate::running::Files;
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
        Some(folder) => {
            let outbox = site.outbox(&settings.run_dir);
            findings.push(self::folder(folder, outbox.waiting()));
            findings.extend(state_folder(&site.state_dir));
            findings.extend(damaged_records(&outbox));
        }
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
    findings.extend(unattended_jobs(&settings.run_dir));
    findings
}

fn unattended_jobs(run_dir: &Path) -> Option<Finding> {
    let count = Files::new(run_dir).unattended();
    let message = format!("Running jobs that no agent accounts for: {count}.");
    let remedy = "See that the run folder has free space. `gpu-sampler health-check --no-drain` starts an agent.";
    (count > 0).then(|| Finding::new(Level::Warning, "agent", message).means(NONE, remedy))
}

/// The folder is made with the first record, so until then its parent has to be fit.
fn state_folder(state_dir: &Path) -> Option<Finding> {
    let path = state_dir.to_owned();
    let fault = deadline::within(FOLDER_WAIT, move || match path.parent() {
        _ if run_dir::is_unsafe(&path) => {
            Some("must be root's, no link, and closed to others".into())
        }
        Some(parent) if path.is_absolute() && !path.exists() => {
            let is_root = rustix::process::geteuid().is_root();
            let error = try_writing(parent).err().filter(|_| is_root)?;
            Some(format!("cannot be made: {}", error.kind()))
        }
        _ => fault_of(&path),
    });
    let fault = fault.unwrap_or(Some("does not answer".into()))?;
    let message =
        format!("The state folder {state_dir:?} {fault}, so a reboot loses the records that wait.");
    let remedy = "Set GPU_SAMPLER_STATE_DIR to the absolute path of a folder on a local disk.";
    Some(Finding::new(Level::Warning, "state_folder", message).means(NONE, remedy))
}

fn damaged_records(outbox: &Outbox) -> Option<Finding> {
    let damaged = outbox.damaged();
    let message = format!(
        "Records that were damaged while they waited: {}, such as {:?}.",
        damaged.len(),
        damaged.first()?
    );
    let remedy = "Take from them what you need, and remove them.";
    Some(Finding::new(Level::Warning, "damaged_records", message).means(NONE, remedy))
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
    let has_acls =
        deadline::within(FOLDER_WAIT, move || try_writing(&report_dir).map(|it| it.has_acls()))?
            .ok()?;
    Some(match has_acls {
        true => finding(Level::Ok, "Records are private, and each job's owner can read its own."),
        false => finding(
            Level::Warning,
            "Records are private, and the report folder has no POSIX ACLs, so only root can read them.",
        )
        .means(NONE, "Use a file system with POSIX ACLs, or set GPU_SAMPLER_PRIVATE_RECORDS=0."),
    })
}

fn folder(folder: &Path, waiting: Option<usize>) -> Finding {
    let waiting = waiting.map_or("unknown".into(), |count| count.to_string());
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
        Ok(_) => try_writing(folder).err().map(|error| format!("cannot be written to: {error}")),
    }
}

fn try_writing(folder: &Path) -> io::Result<Draft> {
    Draft::new(&folder.join("doctor"), Readers::Only(0), b"\n")?.synced()
}
