//! Which GPUs a job was given. Slurm names them by their places in [slurmd's list](super::gpu_list).

use super::gpu_list::{self, Device, GpuList};
use super::hostlist;
use super::job::Job;

/// From a Prolog's `SLURM_JOB_GPUS`. Without slurmd's list, its `CUDA_VISIBLE_DEVICES` may have
/// UUIDs as `names`.
pub fn devices(places: &[usize], list: Option<&GpuList>, names: &str) -> Vec<Device> {
    let names: Vec<&str> = names.split(',').collect();
    if let Some(list) = list {
        places.iter().flat_map(|place| list.at(*place)).collect()
    } else if names.len() == places.len() && names.iter().all(|name| gpu_list::is_uuid(name)) {
        names.into_iter().map(|name| Device::Uuid(name.into())).collect()
    } else {
        places.iter().copied().map(Device::Place).collect()
    }
}

/// All of a job's devices. The Prolog is told only of those of one type, so on a node with several
/// types this asks the controller.
pub fn all_devices(job: &Job) -> Result<Vec<Device>, String> {
    let Some(list) = job.list_with_several_types() else { return Ok(job.devices.clone()) };
    let details = job.slurm.run("scontrol", &["--details", "show", "job", &job.id.to_string()]);
    let all = details.ok().and_then(|details| places_on(&job.node, &details));
    let all =
        all.ok_or("the node has GPUs of several types, and scontrol does not list the job's")?;
    let others = all.into_iter().filter(|place| !job.places.contains(place));
    Ok(job.devices.iter().cloned().chain(others.flat_map(|place| list.at(place))).collect())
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
        assert_eq!(devices(&[2], None, "MIG-a"), [Device::Uuid("MIG-a".into())]);
        assert_eq!(devices(&[0, 2], None, "GPU-a"), [Device::Place(0), Device::Place(2)]);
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
