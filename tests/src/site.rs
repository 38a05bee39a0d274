//! A report folder, the commands that read it, and a stand-in for Slurm's commands. `tests/slurm` has real ones.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::records::store;
use crate::{Node, Ran};

/// It ends each field of a prepared answer with the mark that the question has chosen.
const STAND_IN: &str = r#"#!/bin/bash
[[ $* =~ \|[0-9a-f]+\| ]] && exec sed "s/\t/$BASH_REMATCH/g" "$0.txt""#;

pub struct Site(pub Node);

impl Site {
    pub fn with(records: &[Value]) -> Self {
        let site = Self(Node::new(""));
        fs::create_dir(site.folder()).unwrap();
        records.iter().for_each(|record| _ = store(&site.folder(), record));
        site
    }

    pub fn folder(&self) -> PathBuf {
        self.0.path("records")
    }

    pub fn command(&self, arguments: &str) -> Command {
        let (mut command, path) = (self.0.cli(arguments), std::env::var("PATH").unwrap());
        command.env("GPU_SAMPLER_REPORT_DIR", self.folder()).env("TZ", "UTC");
        command.env("PATH", format!("{}:{path}", self.0.path("").display()));
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.run_with(arguments, &[])
    }

    /// The names of `settings` have no prefix.
    pub fn run_with(&self, arguments: &str, settings: &[(&str, &str)]) -> Ran {
        let settings = settings.iter().map(|(name, value)| (format!("GPU_SAMPLER_{name}"), value));
        Ran::of(self.command(arguments).envs(settings))
    }

    /// These keys of each row of a report.
    #[track_caller]
    pub fn rows(&self, arguments: &str, keys: &[&str]) -> Value {
        let ran = self.run(&format!("report --json {arguments}"));
        assert_eq!(ran.code, Some(0), "{ran:?}");
        let of_row = |row: &Value| keys.iter().map(|key| row[key].clone()).collect::<Value>();
        ran.json()["rows"].as_array().unwrap().iter().map(of_row).collect()
    }

    /// Returns its path.
    pub fn program(&self, name: &str, script: &str) -> String {
        // A program that any process has open for writing cannot be run, and our other threads fork.
        fs::write(self.0.path("draft"), script).unwrap();
        assert!(
            Command::new("cp")
                .arg(self.0.path("draft"))
                .arg(self.0.path(name))
                .status()
                .unwrap()
                .success()
        );
        fs::set_permissions(self.0.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        self.0.path(name).display().to_string()
    }

    /// Each row has its fields with tabs between them.
    pub fn slurm_says(&self, command: &str, rows: &[String]) {
        self.program(command, STAND_IN);
        fs::write(
            self.0.path(&format!("{command}.txt")),
            rows.iter().map(|row| format!("{row}\t\n")).collect::<String>(),
        )
        .unwrap();
    }
}

/// A row of `squeue` or `sacct`, for a job of alice's with one GPU on n1.
pub fn slurm_job(id: u32, label: &str, state: &str, started: i64, seconds: i64) -> String {
    let end = started + seconds;
    format!(
        "{id}\t{label}\t{state}\talice\tvision\tgpu\tnormal\t{started}\t{end}\t{seconds}\tn1\tmem=4G,gres/gpu=1\ta\n$(b)\x1b[2J"
    )
}
