//! Which GPUs a job was given, and how much of each. Slurm names them by their places in
//! [slurmd's list](super::gpu_list).

use gpu_sampler_records::hostlist;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::gpu_list::{Device, devices};
use super::job::Job;

/// A part of one GPU or slice.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub device: Device,
    /// From 0 to 1.
    pub part: f64,
    /// If not, `part` is the least that it can be.
    pub is_exact: bool,
    pub gpu_type: Option<String>,
}

/// What one node's entry in `scontrol show job` says.
#[derive(Debug, Default, PartialEq)]
struct Detail {
    whole: Vec<usize>,
    /// For each GPU with shards or MPS, in their order: how many the job has, and of how many.
    shares: Vec<(u64, Option<u64>)>,
}

/// As far as the Prolog was told.
pub fn of_prolog(job: &Job) -> Vec<Grant> {
    grants(job, &job.places, |place| {
        match (job.mps_percent, job.list().map_or(0, |it| it.shares_at(place))) {
            (Some(percent), _) => (f64::from(percent) / 100.0, true),
            (None, 0) => (1.0, true),
            (None, shares) => (1.0 / shares as f64, false),
        }
    })
}

/// Asks the controller for all of a job's grants.
pub fn of_controller(job: &Job) -> Result<Vec<Grant>, String> {
    let failure =
        |why: String| format!("the node may have shards or several types of GPU, and {why}");
    // For its answer in plain text, scontrol would also fetch every node of the cluster.
    let options = ["--local", "--details", "--json", "show", "job", &job.id.to_string()];
    let answer = job.slurm.run("scontrol", &options).map_err(|error| failure(error.to_string()))?;
    let detail = detail_on(&job.node, job.id, &answer).and_then(|it| of_detail(job, &it));
    detail.ok_or_else(|| failure("scontrol does not list the job's".into()))
}

fn of_detail(job: &Job, Detail { whole, shares }: &Detail) -> Option<Vec<Grant>> {
    if shares.is_empty() {
        let mut places = job.places.clone();
        places.extend(whole.iter().filter(|place| !job.places.contains(place)));
        return (!whole.is_empty()).then(|| grants(job, &places, |_| (1.0, true)));
    }
    let mut parts = Vec::new();
    for (place, (count, all)) in job.places.iter().zip(shares) {
        let all =
            all.or(job.list().map(|list| list.shares_at(*place))).filter(|all| all >= count)?;
        parts.push((*place, *count as f64 / all as f64));
    }
    let part_at = |place| (parts.iter().find(|it| it.0 == place).map_or(0.0, |it| it.1), true);
    (shares.len() == job.places.len()).then(|| grants(job, &job.places, part_at))
}

fn grants(job: &Job, places: &[usize], part_at: impl Fn(usize) -> (f64, bool)) -> Vec<Grant> {
    let mut grants = Vec::new();
    for &place in places {
        // Without slurmd's list, the Prolog has one device for each of its places.
        let named = job
            .places
            .iter()
            .zip(&job.devices)
            .find(|(own, _)| **own == place && job.list().is_none());
        for device in
            named.map_or_else(|| devices(&[place], job.list(), ""), |(_, it)| vec![it.clone()])
        {
            // Some sites share a GPU by naming it several times in gres.conf.
            let copies =
                job.list().map_or(1, |list| list.devices().filter(|it| **it == device).count());
            let (part, is_exact) = part_at(place);
            let gpu_type = job.list().and_then(|list| list.type_at(place));
            grants.push(Grant { device, part: part / copies.max(1) as f64, is_exact, gpu_type });
        }
    }
    grants
}

/// The answer also has the other tasks of an array, and the other parts of a heterogeneous job.
fn detail_on(node: &str, id: u32, answer: &str) -> Option<Detail> {
    let answer: Value = serde_json::from_str(answer).ok()?;
    let job = answer["jobs"].as_array()?.iter().find(|job| job["job_id"] == id)?;
    // Only this list is in the order of the details. From 24.05 on, it is one level deeper.
    let nodes = &job["job_resources"]["nodes"];
    let nodes = hostlist::expand(nodes.as_str().or(nodes["list"].as_str())?)?;
    detail_in(job["gres_detail"][nodes.iter().position(|name| name == node)?].as_str()?)
}

/// From a text such as `gpu:a:1(IDX:0),gpu:c:0(IDX:),shard:2(2/8,0/8)`, or `shard:2(IDX:0)` before 23.11.
fn detail_in(text: &str) -> Option<Detail> {
    let mut detail = Detail::default();
    for (gres, inside) in text.split(')').filter_map(|it| it.split_once('(')) {
        let gres = gres.rsplit(',').next()?;
        match (gres.split(':').next()?, inside.strip_prefix("IDX:")) {
            (_, Some("")) => {}
            ("gpu", Some(ranges)) => {
                for place in hostlist::expand(&format!("[{ranges}]"))? {
                    detail.whole.push(place.parse().ok()?);
                }
            }
            ("shard" | "mps", Some(_)) => {
                detail.shares.push((gres.rsplit(':').next()?.parse().ok()?, None))
            }
            ("shard" | "mps", None) => {
                for (count, all) in inside.split(',').filter_map(|it| it.split_once('/')) {
                    detail.shares.push((count.parse().ok()?, Some(all.parse().ok()?)));
                }
            }
            _ => {}
        }
    }
    detail.shares.retain(|(count, _)| *count > 0);
    Some(detail)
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
            assert_eq!(detail_on("n1", 7, &answer).unwrap().whole, [0, 2, 3, 5]);
            assert_eq!(detail_on("n3", 7, &answer), None);
            assert_eq!(detail_on("n1", 9, &answer), None);
        }
    }

    #[test]
    fn shards_are_read_in_the_form_of_each_version() {
        let shares = |text| detail_in(text).unwrap().shares;
        assert_eq!(shares("shard:a:3(0/8,2/8,1/4)"), [(2, Some(8)), (1, Some(4))]);
        assert_eq!(shares("tmp:1K,shard:a:2(IDX:1),shard:b:0(IDX:)"), [(2, None)]);
    }
}
