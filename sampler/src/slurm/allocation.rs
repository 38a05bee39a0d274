//! Which GPUs a job was given. Slurm names them by their places in [slurmd's list](super::gpu_list).

use serde_json::Value;

use super::gpu_list::{Device, devices};
use super::job::Job;
use gpu_sampler_records::hostlist;

/// Asks the controller for all of a job's devices.
pub fn all_devices(job: &Job) -> Result<Vec<Device>, String> {
    let failure = |why: String| format!("the node may have GPUs of several types, and {why}");
    // For its answer in plain text, scontrol would also fetch every node of the cluster.
    let options = ["--local", "--details", "--json", "show", "job", &job.id.to_string()];
    let answer = job.slurm.run("scontrol", &options).map_err(|error| failure(error.to_string()))?;
    let all = places_on(&job.node, job.id, &answer)
        .ok_or_else(|| failure("scontrol does not list the job's".into()))?;
    let others: Vec<usize> = all.into_iter().filter(|place| !job.places.contains(place)).collect();
    Ok([job.devices.clone(), devices(&others, job.list(), "")].concat())
}

/// The answer also has the other tasks of an array, and the other parts of a heterogeneous job.
fn places_on(node: &str, id: u32, answer: &str) -> Option<Vec<usize>> {
    let answer: Value = serde_json::from_str(answer).ok()?;
    let job = answer["jobs"].as_array()?.iter().find(|job| job["job_id"] == id)?;
    // Only this list is in the order of the details. From 24.05 on, it is one level deeper.
    let nodes = &job["job_resources"]["nodes"];
    let nodes = hostlist::expand(nodes.as_str().or(nodes["list"].as_str())?)?;
    places_in(job["gres_detail"][nodes.iter().position(|name| name == node)?].as_str()?)
}

/// From a text such as `gpu:a:1(IDX:0),gpu:b:2(IDX:2-3),gpu:c:0(IDX:),shard:2(2/8,0/8)`.
fn places_in(detail: &str) -> Option<Vec<usize>> {
    let mut places = Vec::new();
    for gres in detail.split(')') {
        if let Some((name, ranges)) = gres.split_once("(IDX:")
            && name.rsplit(',').next()?.starts_with("gpu:")
            && !ranges.is_empty()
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
    use serde_json::json;

    use super::*;

    #[test]
    fn uuids_count_only_if_each_place_has_a_name() {
        assert_eq!(devices(&[2], None, "MIG-a"), [Device::Uuid("MIG-a".into())]);
        assert_eq!(devices(&[0, 2], None, "GPU-a"), [Device::Place(0), Device::Place(2)]);
    }

    #[test]
    fn only_the_gpus_of_this_job_on_this_node_count() {
        let own = "tmp:1K,gpu:a:1(IDX:0),nic:1(IDX:7),gpu:c:0(IDX:),gpu:b:3(IDX:2-3,5)";
        for nodes in [json!("n[2,1]"), json!({ "list": "n[2,1]" })] {
            let job = |id: u32, details: &[&str]| json!({ "job_id": id, "job_resources": { "nodes": nodes }, "gres_detail": details });
            let jobs = [job(8, &["", "gpu:1(IDX:6)"]), job(7, &["gpu:1(IDX:1)", own]), job(9, &[])];
            let answer = json!({ "jobs": jobs }).to_string();
            assert_eq!(places_on("n1", 7, &answer), Some(vec![0, 2, 3, 5]));
            assert_eq!(places_on("n3", 7, &answer), None);
            assert_eq!(places_on("n1", 9, &answer), None);
        }
    }
}
