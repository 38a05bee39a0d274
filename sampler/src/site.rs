//! The settings that concern the cluster, and not sampling: records, and when to drain a node.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gpu_sampler_node::settings_file::Variables;

pub struct Site {
    pub report_dir: Option<PathBuf>,
    /// With `None`, they are as private as Slurm's jobs.
    pub private_records: Option<bool>,
    /// The health check knows which words mean something.
    pub drain_on: Vec<String>,
}

impl Site {
    pub fn of(variables: &Variables) -> Self {
        let value =
            |name: &str| variables.get(name).map_or(&[][..], |it| it.as_bytes().trim_ascii());
        let text = |name: &str| String::from_utf8_lossy(value(name)).to_lowercase();
        let folder = OsStr::from_bytes(value("GPU_SAMPLER_REPORT_DIR"));
        let (private, causes) = (text("GPU_SAMPLER_PRIVATE_RECORDS"), text("GPU_SAMPLER_DRAIN_ON"));
        Self {
            report_dir: (!folder.is_empty()).then(|| folder.into()),
            // A value that cannot be read must not open the records to everyone.
            private_records: (!private.is_empty())
                .then(|| !["0", "false", "no", "off"].contains(&private.as_str())),
            drain_on: causes
                .split([',', ' '])
                .filter(|word| !["", "none"].contains(word))
                .map(String::from)
                .collect(),
        }
    }
}
