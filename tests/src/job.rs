//! Plays Slurm's part in a job on a simulated node: its hooks and its steps.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;

use crate::{Bystander, Node, Ran, until};

pub struct Job<'a> {
    node: &'a Node,
    id: u32,
    variables: Vec<(String, String)>,
}

impl<'a> Job<'a> {
    /// It is given these GPUs, as Slurm 26.05 names them. Its records go to the node's `records`.
    pub fn new(node: &'a Node, id: u32, uuids: &[&str]) -> Self {
        fs::create_dir_all(node.path("records")).unwrap();
        let places: Vec<_> = (0..uuids.len()).map(|place| place.to_string()).collect();
        Self { node, id, variables: Vec::new() }
            .with("GPU_SAMPLER_REPORT_DIR", node.path("records").display())
            .with("GPU_SAMPLER_INTERVAL", "100ms")
            .with("SLURM_JOB_ID", id)
            .with("SLURM_JOB_USER", "alice")
            .with("SLURM_JOB_UID", 12345)
            .with("SLURM_JOB_ACCOUNT", "vision")
            .with("SLURM_JOB_START_TIME", 1_790_000_000)
            .with("SLURMD_NODENAME", "n1")
            .with("SLURM_JOB_GPUS", places.join(","))
            .with("CUDA_VISIBLE_DEVICES", uuids.join(","))
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((name.into(), value.to_string()));
        self
    }

    /// Runs `prolog` or `epilog`, which must succeed in silence.
    #[track_caller]
    pub fn hook(&self, name: &str) {
        let ran = Ran::of(self.command("").arg0(format!("gpu-sampler-{name}")));
        assert_eq!((ran.code, ran.stdout + &ran.stderr), (Some(0), String::new()));
    }

    #[track_caller]
    pub fn begin(self) -> Self {
        self.hook("prolog");
        self
    }

    /// A process with the name and title of one of its slurmstepds.
    pub fn step(&self) -> Bystander {
        let _ = symlink("/bin/bash", self.node.path("slurmstepd"));
        let mut command = Command::new(self.node.path("slurmstepd"));
        Bystander::of(command.arg0(format!("slurmstepd: [{}.0]", self.id)).args(["-c", "read"]))
    }

    /// `gpu-sampler`, as it is run inside the job.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.node.cli(arguments);
        command.envs(self.variables.iter().map(|(name, value)| (name, value)));
        command
    }

    /// What `job --json` prints, once that passes `check`.
    #[track_caller]
    pub fn until(&self, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        until(what, || {
            let ran = Ran::of(&mut self.command("job --json"));
            serde_json::from_str(&ran.stdout).ok().filter(&check)
        })
    }

    /// Waits until the SM use of each of its GPUs has been known for this many more seconds.
    #[track_caller]
    pub fn measure(&self, seconds: f64) -> Value {
        let least = |record: &Value| {
            let gpus = record["gpus"].as_array().unwrap().iter();
            gpus.map(|gpu| gpu["sm_measured_seconds"].as_f64().unwrap()).reduce(f64::min)
        };
        let before = least(&self.until("a record", |_| true)).unwrap_or(0.0);
        self.until("measured time", |record| least(record) >= Some(before + seconds))
    }

    #[track_caller]
    pub fn end(&self) -> Value {
        self.hook("epilog");
        self.until("the last record", |record| record["state"] == "ended")
    }
}
