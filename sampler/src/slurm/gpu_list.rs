//! slurmd's own list of GPUs, whose order depends on `gres.conf`. Only `slurmd -G` shows it.
//!
//! That command makes the list anew, and the running slurmd keeps the one from its start. So it is
//! read once for each slurmd, and refused where the two may differ.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io};

use gpu_sampler_node::procfs;
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::{commands, hostlist};

const FILE: &str = "slurmd-gpus1";
const WAIT: Duration = Duration::from_secs(60);
/// A crowd of jobs shares one failure.
const FAILURE_LIFE: Duration = Duration::from_secs(10);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuList {
    /// The minor number at each place. A slice has none.
    pub minors: Vec<Option<u32>>,
    pub types: BTreeSet<String>,
}

/// The list of the slurmd that started `job`.
pub fn of(job: &Job, run_dir: &Path) -> Result<GpuList, String> {
    static FAILURE: Mutex<Option<(Instant, String)>> = Mutex::new(None);
    let mut failure = FAILURE.lock().unwrap_or_else(PoisonError::into_inner);
    let slurmd = job.slurmd.ok_or("the Prolog was not run by slurmd")?;
    let saved = fs::read(run_dir.join(FILE)).unwrap_or_default();
    if let Ok((of, list)) = serde_json::from_slice::<((u32, u64), GpuList)>(&saved)
        && of == slurmd
    {
        return Ok(list);
    }
    if let Some((_, why)) = failure.as_ref().filter(|(when, _)| when.elapsed() < FAILURE_LIFE) {
        return Err(why.clone());
    }
    let list = print(job, slurmd.1, run_dir)
        .map_err(|error| error.to_string())
        .and_then(|text| parse(&text));
    match &list {
        Ok(list) => {
            _ = fs::write(
                run_dir.join(FILE),
                serde_json::to_vec(&(slurmd, list)).unwrap_or_default(),
            )
        }
        Err(why) => *failure = Some((Instant::now(), why.clone())),
    }
    list
}

/// `started` is slurmd's start, in clock ticks since boot.
fn print(job: &Job, started: u64, run_dir: &Path) -> io::Result<String> {
    let configuration = PathBuf::from(
        job.slurm.configuration.clone().ok_or(io::Error::other("slurm.conf is not known"))?,
    );
    let folder = configuration.parent().unwrap_or(Path::new("/"));
    let changed = folder.join("gres.conf").metadata().and_then(|file| file.modified());
    let age = changed.ok().and_then(|changed| changed.elapsed().ok());
    // A slurmd without files of its own writes them into its cache as it starts.
    if age.is_some_and(|age| age + Duration::from_secs(1) < procfs::age(started))
        && !folder.ends_with("conf-cache")
    {
        return Err(io::Error::other("gres.conf has changed since slurmd started"));
    }

    let mut command = job.slurm.command("slurmd")?;
    command.args(["-G", "-N", &job.node]).envs(&job.variables).stdout(Stdio::null());
    let copy = tempfile::Builder::new().prefix(".slurm-").tempdir_in(run_dir)?;
    let name = configuration.file_name().unwrap_or_default();
    // A slurmd that starts reconfigures each step in its spool folder, which can print in the job.
    let settings = with_spool_folder(&fs::read(&configuration)?, copy.path());
    fs::write(copy.path().join(name), settings)?;
    // From 24.05 on, it also lifts the limits on the running one's cgroup.
    if !job.slurm.run("slurmd", &["-V"])?.contains(" 23.") {
        fs::write(copy.path().join("cgroup.conf"), "CgroupPlugin=disabled\n")?;
    }
    for file in fs::read_dir(folder)?.flatten() {
        let link = copy.path().join(file.file_name());
        if !link.exists() {
            symlink(file.path(), link)?;
        }
    }
    command.env("SLURM_CONF", copy.path().join(name));
    commands::output("slurmd -G", command, |command, pipe| _ = command.stderr(pipe), WAIT)
}

/// The last value of a key counts. An earlier one is dropped only to spare Slurm's complaint.
fn with_spool_folder(settings: &[u8], folder: &Path) -> String {
    let is_only_that = |line: &&str| {
        line.to_ascii_lowercase().starts_with("slurmdspooldir=") && line.matches('=').count() == 1
    };
    let settings = String::from_utf8_lossy(settings);
    let others: Vec<_> = settings.lines().filter(|line| !is_only_that(line)).collect();
    format!("{}\n\nSlurmdSpoolDir=\"{}\"\n", others.join("\n"), folder.display())
}

fn parse(listing: &str) -> Result<GpuList, String> {
    if listing.contains("file-less GPU") || listing.contains("config-only GPU due to lack of File")
    {
        return Err("slurmd -G finds fewer GPUs than are configured".into());
    }
    let mut list = GpuList::default();
    for line in listing.lines().filter(|line| line.contains("Gres Name=gpu ")) {
        let field = |name: &str| line.split(' ').find_map(|word| word.strip_prefix(name));
        let minor = |file: &String| {
            file.strip_prefix("/dev/nvidia").or(file.strip_prefix("/dev/dri/renderD"))?.parse().ok()
        };
        let (count, files) = (field("Count=").and_then(|it| it.parse().ok()), field("File="));
        match (count, files.and_then(hostlist::expand)) {
            (Some(0), _) => continue,
            (Some(count), Some(files)) if files.len() == count => {
                list.minors.extend(files.iter().map(minor))
            }
            // A slice, which has several files.
            (Some(1), Some(_)) => list.minors.push(None),
            _ => return Err("slurmd -G lists GPUs without their device files".into()),
        }
        list.types.extend(field("Type=").map(String::from));
    }
    if list.minors.is_empty() { Err("slurmd -G lists no GPU".into()) } else { Ok(list) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spool_folder_is_replaced_and_no_other_setting_is_lost() {
        let settings = b"SlurmdSpoolDir=/a # b\nSlurmdSpoolDir=/c SlurmdPort=1\nInclude d";
        assert_eq!(
            with_spool_folder(settings, Path::new("/e")),
            "SlurmdSpoolDir=/c SlurmdPort=1\nInclude d\n\nSlurmdSpoolDir=\"/e\"\n"
        );
    }

    #[test]
    fn places_follow_the_order_of_the_listing_and_not_its_indexes() {
        let listing = "slurmd: Gres Name=gpu Type=h Count=1 Index=2 ID=7 File=/dev/nvidia2 Links=(null)\n\
                       Gres Name=shard Type=x Count=4 Index=2 ID=8 File=/dev/nvidia2\n\
                       Gres Name=gpu Type=s Count=1 Index=9 ID=7 File=/dev/nvidia3,/dev/nvidia-caps/nvidia-cap9\n\
                       Gres Name=gpu Type=h Count=2 Index=0 ID=7 File=/dev/nvidia[0-1]\n";
        let list = parse(listing).unwrap();
        assert_eq!((list.minors, list.types.len()), (vec![Some(2), None, Some(0), Some(1)], 2));
        assert!(parse("Gres Name=gpu Type=(null) Count=2 ID=7 Links=(null)").is_err());
        assert!(parse(&format!("warning: Ignoring file-less GPU gpu:h\n{listing}")).is_err());
    }
}
