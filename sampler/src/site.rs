//! The settings that concern the cluster, and not sampling: records, and when to drain a node.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gpu_sampler_os::settings_file::Variables;
use gpu_sampler_os::settings_table;

use crate::outbox::Outbox;

const STATE_DIR: &str = "GPU_SAMPLER_STATE_DIR";

pub struct Site {
    pub report_dir: Option<PathBuf>,
    /// Where records wait for the report folder.
    pub state_dir: PathBuf,
    /// With `None`, they are as private as Slurm's jobs.
    pub private_records: Option<bool>,
    /// With `None`, a step leaves a record only if the hooks do not account for its job.
    pub step_records: Option<bool>,
    /// The health check knows which words mean something.
    pub drain_on: Vec<String>,
    variables: Variables,
}

impl Site {
    pub fn of(variables: &Variables) -> Self {
        let value =
            |name: &str| variables.get(name).map_or(&[][..], |it| it.as_bytes().trim_ascii());
        let text = |name: &str| String::from_utf8_lossy(value(name)).to_lowercase();
        let folder = |name: &str| {
            Some(PathBuf::from(OsStr::from_bytes(value(name)))).filter(|_| !value(name).is_empty())
        };
        // A value that cannot be read must neither open the records to everyone nor drop them.
        let switch = |name: &str| {
            let word = text(name);
            (!word.is_empty()).then(|| settings_table::switch(&word).unwrap_or(true))
        };
        let causes = text("GPU_SAMPLER_DRAIN_ON");
        Self {
            report_dir: folder("GPU_SAMPLER_REPORT_DIR"),
            state_dir: folder(STATE_DIR).unwrap_or(settings_table::default(STATE_DIR).into()),
            private_records: switch("GPU_SAMPLER_PRIVATE_RECORDS"),
            step_records: switch("GPU_SAMPLER_STEP_RECORDS"),
            drain_on: causes
                .split([',', ' '])
                .filter(|word| !["", "none"].contains(word))
                .map(String::from)
                .collect(),
            variables: variables.clone(),
        }
    }

    /// One that only a single command needs, or its default. `name` has no prefix.
    pub fn setting<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let name = format!("{}{name}", settings_table::PREFIX);
        let own =
            self.variables.get(&name).map(|value| value.to_string_lossy()).unwrap_or_default();
        let text =
            [own.trim(), settings_table::default(&name)].into_iter().find(|it| !it.is_empty());
        text.map(parse).transpose().map_err(|why| format!("{name}: {why}"))
    }

    /// Drops a report folder that is no absolute path. Returns a complaint about each such folder.
    pub fn drop_relative_folders(&mut self) -> Vec<String> {
        let report_dir = self.report_dir.take_if(|folder| folder.is_relative());
        let state_dir = Some(self.state_dir.clone()).filter(|folder| folder.is_relative());
        let complaint = |(name, folder): (&str, Option<PathBuf>)| {
            Some(format!("GPU_SAMPLER_{name}: {:?} is not an absolute path", folder?))
        };
        [("REPORT_DIR", report_dir), ("STATE_DIR", state_dir)]
            .into_iter()
            .filter_map(complaint)
            .collect()
    }

    /// The default stands in for a state folder that is no absolute path.
    pub fn outbox(&self, run_dir: &Path) -> Outbox {
        let chosen = Some(self.state_dir.clone()).filter(|folder| folder.is_absolute());
        Outbox {
            run_dir: run_dir.into(),
            state_dir: chosen.unwrap_or(settings_table::default(STATE_DIR).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_state_folder_is_named_and_never_used() {
        let mut site = Site::of(&Variables::from([("GPU_SAMPLER_STATE_DIR".into(), "a".into())]));
        assert_eq!(site.outbox("/run".as_ref()).state_dir, Path::new("/var/lib/gpu-sampler"));
        let complaint = r#"GPU_SAMPLER_STATE_DIR: "a" is not an absolute path"#;
        assert_eq!(site.drop_relative_folders(), [complaint]);
    }
}
