//! The GPUs that crash or hang the driver, which the agent notes in the run folder for its successor.

use std::fs;
use std::path::{Path, PathBuf};

use gpu_sampler_client::{Gpu, GpuId, GpuStatus, Sample};
use gpu_sampler_os::run_dir::RunDir;
use gpu_sampler_os::whole_file::Readers;

const FILE: &str = "suspects.json";

pub struct Suspects {
    run_dir: PathBuf,
    pub gpus: Vec<GpuId>,
}

impl Suspects {
    pub fn read(run_dir: &Path) -> Self {
        let text = fs::read(run_dir.join(FILE)).unwrap_or_default();
        Self { run_dir: run_dir.into(), gpus: serde_json::from_slice(&text).unwrap_or_default() }
    }

    pub fn update(&mut self, sample: &Sample) {
        let aside = sample.gpus.iter().filter(|gpu| gpu.status == GpuStatus::Quarantined);
        let gpus: Vec<GpuId> = aside.map(Gpu::id).collect();
        if gpus != self.gpus {
            let text = serde_json::json!(gpus).to_string();
            let _ = RunDir::open(&self.run_dir)
                .and_then(|it| it.replace(FILE, Readers::Only(0), text.as_bytes()));
            self.gpus = gpus;
        }
    }
}
