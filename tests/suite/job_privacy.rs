//! Who may read a job's figures on its node and in the report folder.

use std::fs;
use std::os::unix::fs::MetadataExt;

use gpu_sampler_tests::Node;
use gpu_sampler_tests::job::Job;

use crate::jobs::gpu;

#[test]
fn private_records_are_closed_to_others() {
    let node = Node::new(&gpu("GPU-a", &[]));
    let job = Job::new(&node, 1, &["GPU-a"]).with("GPU_SAMPLER_PRIVATE_RECORDS", 1).begin();
    job.measure(0.1);
    let files = fs::read_dir(node.path("")).unwrap().flatten();
    let ours: Vec<_> =
        files.filter(|file| file.file_name().to_string_lossy().starts_with("job1-")).collect();
    assert!(
        ours.len() == 2 && ours.iter().all(|file| file.metadata().unwrap().mode() & 0o007 == 0)
    );
    job.end();
    let record = node.path("records/jobs/0/1.n1.1790000000.0.json");
    assert_eq!(record.metadata().unwrap().mode() & 0o027, 0);
}

#[test]
fn records_and_metrics_are_as_private_as_slurms_jobs_unless_a_setting_says_otherwise() {
    for (slurm, setting, is_private) in
        [("jobs", "", true), ("usage", "", false), ("jobs", "0", false)]
    {
        let node = Node::new(&gpu("GPU-a", &[]));
        fs::write(node.path("slurm.conf"), format!("PrivateData={slurm}\n")).unwrap();
        let job =
            Job::new(&node, 1, &["GPU-a"]).with("SLURM_CONF", node.path("slurm.conf").display());
        let job = job.with("GPU_SAMPLER_PRIVATE_RECORDS", setting).begin();
        job.measure(0.1);
        assert_eq!(node.run("status --prometheus").stdout.contains("alice"), !is_private);
        assert!(node.run("status --prometheus --with-private").stdout.contains("alice"));
        job.end();
        let record = node.path("records/jobs/0/1.n1.1790000000.0.json");
        assert_eq!(record.metadata().unwrap().mode() & 0o004 == 0, is_private);
    }
}
