//! Which GPUs a job was given. Slurm names them by their places in [slurmd's list](super::gpu_list).

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::job::Job;
use super::{gpu_list, hostlist};

/// One GPU or slice of a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Device {
    Uuid(String),
    /// The N of `/dev/nvidiaN` or `/dev/dri/renderDN`. The latter count from 128.
    Minor(u32),
    /// Its place in slurmd's list, which is not known.
    Place(usize),
}

/// From a Prolog's `SLURM_JOB_GPUS` and `CUDA_VISIBLE_DEVICES`. The second has UUIDs if Slurm knows them.
pub fn devices(places: &[usize], names: &str) -> Vec<Device> {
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
    places.iter().enumerate().map(device).collect()
}

/// All of a job's devices, as far as Slurm identifies them. This can take a minute.
pub fn identify(job: &Job, run_dir: &Path) -> Result<Vec<Device>, String> {
    let list = match gpu_list::of(job, run_dir) {
        Err(_) if job.devices.iter().all(|it| matches!(it, Device::Uuid(_))) => {
            return Ok(job.devices.clone());
        }
        list => list?,
    };
    let mut devices = job.devices.clone();
    // The Prolog is told only of the GPUs of one type.
    if list.types.len() > 1 {
        let details = job.slurm.run("scontrol", &["--details", "show", "job", &job.id.to_string()]);
        let all = details.ok().and_then(|details| places_on(&job.node, &details));
        let all =
            all.ok_or("the node has GPUs of several types, and scontrol does not list the job's")?;
        devices
            .extend(all.into_iter().filter(|place| !job.places.contains(place)).map(Device::Place));
    }
    for device in &mut devices {
        if let Device::Place(place) = device
            && let Some(Some(minor)) = list.minors.get(*place)
        {
            *device = Device::Minor(*minor);
        }
    }
    Ok(devices)
}

/// From a line such as `Nodes=n[1-2] CPU_IDs=0 GRES=gpu:a:1(IDX:0),gpu:b:2(IDX:2-3)`. A job's name
/// can hold such a line too, so there must be just one.
fn places_on(node: &str, details: &str) -> Option<Vec<usize>> {
    let is_about_node = |line: &&str| {
        let nodes =
            line.trim_start().strip_prefix("Nodes=").and_then(|rest| rest.split(' ').next());
        nodes.and_then(hostlist::expand).is_some_and(|nodes| nodes.iter().any(|it| it == node))
    };
    let [line] = details.lines().filter(is_about_node).collect::<Vec<_>>()[..] else { return None };
    let mut places = Vec::new();
    for gres in line.split_once(" GRES=")?.1.split(')') {
        if let Some((name, ranges)) = gres.trim_start_matches(',').split_once("(IDX:")
            && name.starts_with("gpu:")
        {
            for place in hostlist::expand(&format!("[{ranges}]"))? {
                places.push(place.parse().ok()?);
            }
        }
    }
    Some(places)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uuids_count_only_if_each_place_has_a_name() {
        assert_eq!(devices(&[0, 2], "MIG-a,2"), [Device::Uuid("MIG-a".into()), Device::Place(2)]);
        assert_eq!(devices(&[0, 2], "GPU-a"), [Device::Place(0), Device::Place(2)]);
    }

    #[test]
    fn a_line_that_the_job_has_planted_gives_no_places() {
        let details =
            "  Nodes=n[1-2] CPU_IDs=0 GRES=gpu:a:1(IDX:0),nic:1(IDX:7),gpu:b:3(IDX:2-3,5)\n";
        assert_eq!(places_on("n2", details), Some(vec![0, 2, 3, 5]));
        assert_eq!(
            places_on("n2", &format!("JobName=x\nNodes=n2 GRES=gpu:a:1(IDX:1)\n{details}")),
            None
        );
    }
}
