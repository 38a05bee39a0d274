//! Which GPUs a job was given. Slurm names them by their places in slurmd's own list, whose order
//! depends on `gres.conf`. Only `slurmd -G` shows that list.

use std::path::Path;
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::commands::{self, Installation};
use super::hostlist;
use super::job::Job;

const LIST_WAIT: Duration = Duration::from_secs(60);
/// Even with the same files, the list is read again after this long, since GPUs can go missing.
const LIST_LIFE: Duration = Duration::from_secs(600);

/// One GPU or slice of a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Device {
    Uuid(String),
    /// The N of `/dev/nvidiaN`.
    Minor(u32),
    /// Its place in slurmd's list, which is not known.
    Place(usize),
}

/// From a Prolog's `SLURM_JOB_GPUS` and `CUDA_VISIBLE_DEVICES`. The second has UUIDs if Slurm knows them.
pub fn devices(places: &str, names: &str) -> Option<Vec<Device>> {
    let places: Vec<usize> =
        places.split(',').map(|place| place.parse().ok()).collect::<Option<_>>()?;
    let names: Vec<&str> = names.split(',').collect();
    let device = |(position, place): (usize, &usize)| match names.get(position) {
        Some(name)
            if names.len() == places.len()
                && (name.starts_with("GPU-") || name.starts_with("MIG-")) =>
        {
            Device::Uuid((*name).into())
        }
        _ => Device::Place(*place),
    };
    Some(places.iter().enumerate().map(device).collect())
}

struct Listed {
    of: (Option<u32>, Option<SystemTime>),
    when: Instant,
    minors: Result<Vec<Option<u32>>, String>,
}

/// The minor number at each place of slurmd's list. Of a crowd that asks, one runs `slurmd -G`.
pub fn minors(job: &Job) -> Result<Vec<Option<u32>>, String> {
    static LAST: Mutex<Option<Listed>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    let of = (job.daemon, gres_conf_changed(&job.slurm));
    last.take_if(|listed| listed.of != of || listed.when.elapsed() > LIST_LIFE);
    let list = || {
        let mut command = job.slurm.command("slurmd")?;
        command.args(["-G", "-N", &job.node]).envs(&job.variables).stdout(Stdio::null());
        commands::output("slurmd -G", command, |command, pipe| _ = command.stderr(pipe), LIST_WAIT)
    };
    let listed = || {
        let minors = list().map_err(|error| error.to_string()).and_then(|text| parse(&text));
        Listed { of, when: Instant::now(), minors }
    };
    last.get_or_insert_with(listed).minors.clone()
}

fn gres_conf_changed(slurm: &Installation) -> Option<SystemTime> {
    Path::new(slurm.configuration.as_ref()?)
        .with_file_name("gres.conf")
        .metadata()
        .ok()?
        .modified()
        .ok()
}

fn parse(listing: &str) -> Result<Vec<Option<u32>>, String> {
    let mut minors = Vec::new();
    for line in listing.lines().filter(|line| line.contains("Gres Name=gpu ")) {
        let field = |name: &str| line.split(' ').find_map(|word| word.strip_prefix(name));
        let (count, files) = (field("Count=").and_then(|it| it.parse().ok()), field("File="));
        match (count, files.and_then(hostlist::expand)) {
            (Some(0), _) => {}
            (Some(count), Some(files)) if files.len() == count => {
                minors.extend(
                    files.iter().map(|file| file.strip_prefix("/dev/nvidia")?.parse().ok()),
                );
            }
            // A slice, which has several files.
            (Some(1), Some(_)) => minors.push(None),
            _ => return Err("slurmd -G lists GPUs without their device files".into()),
        }
    }
    Ok(minors)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_follow_the_order_of_the_listing_and_not_its_indexes() {
        let listing = "slurmd: Gres Name=gpu Type=h Count=1 Index=2 ID=7 File=/dev/nvidia2 Links=(null)\n\
                       Gres Name=shard Type=h Count=4 Index=2 ID=8 File=/dev/nvidia2\n\
                       Gres Name=gpu Type=s Count=1 Index=9 ID=7 File=/dev/nvidia3,/dev/nvidia-caps/nvidia-cap9\n\
                       Gres Name=gpu Type=(null) Count=2 Index=0 ID=7 File=/dev/nvidia[0-1]\n";
        assert_eq!(parse(listing), Ok(vec![Some(2), None, Some(0), Some(1)]));
        assert!(parse("Gres Name=gpu Type=(null) Count=2 ID=7 Links=(null)").is_err());
        assert_eq!(
            devices("0,2", "MIG-a,2").unwrap(),
            [Device::Uuid("MIG-a".into()), Device::Place(2)]
        );
        assert_eq!(devices("0,2", "GPU-a").unwrap(), [Device::Place(0), Device::Place(2)]);
    }
}
