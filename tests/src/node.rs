//! A temporary folder that stands for one node: a simulated `libnvidia-ml.so.1` and its scenario.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use gpu_sampler_client::{Builder, Client};
use gpu_sampler_simulator::Scenario;
use serde_json::Value;
use tempfile::TempDir;

use crate::{built, state_and_parent, until};

const LIBRARY: &str = "libnvidia-ml.so.1";
const INSTALLED_NAME: &str = "gpu-sampler";

pub struct Node {
    folder: TempDir,
}

/// One line of the driver's journal.
#[derive(Debug)]
pub struct Call {
    pub pid: u32,
    pub name: String,
    pub gpu: Option<usize>,
}

impl Node {
    pub fn new(scenario: &str) -> Self {
        let node = Self {
            folder: tempfile::Builder::new().prefix("gs-").rand_bytes(10).tempdir().unwrap(),
        };
        // It is the run folder too, which others must not be able to write to.
        fs::set_permissions(node.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        node.rewrite(scenario);
        symlink(built("gpu-sampler-twin"), node.sampler()).unwrap();

        let library = built("deps/libgpu_sampler_simulator.so");
        let missing: Vec<_> = Scenario::open(&node.scenario()).unwrap().missing_symbols().collect();
        if missing.is_empty() {
            symlink(library, node.library()).unwrap();
        } else {
            // Misspelt in the dynamic string table, which comes first, a symbol is truly absent.
            let mut bytes = fs::read(library).unwrap();
            for name in missing.iter().map(|name| format!("\0{name}\0")) {
                let at =
                    bytes.windows(name.len()).position(|text| text == name.as_bytes()).unwrap();
                bytes[at + 1] = b'x';
            }
            fs::write(node.library(), bytes).unwrap();
        }
        node
    }

    pub fn builtin(name: &str) -> Self {
        let scenarios = concat!(env!("CARGO_MANIFEST_DIR"), "/../sampler/simulator/scenarios");
        Self::new(&fs::read_to_string(format!("{scenarios}/{name}.toml")).unwrap())
    }

    /// Changes the driver from its next poll on. Unless the scenario names a journal, it gets one.
    pub fn rewrite(&self, scenario: &str) {
        let journal = if scenario.contains("journal") { "" } else { "journal = \"journal\"\n" };
        fs::write(self.path("draft"), format!("{journal}{scenario}")).unwrap();
        Scenario::open(&self.path("draft")).unwrap();
        fs::rename(self.path("draft"), self.scenario()).unwrap();
    }

    /// Gives the node the files that AMD's kernel driver would have for this scenario.
    pub fn show_amd(&self, scenario: &str) {
        fs::write(self.path("amd.toml"), scenario).unwrap();
        fs::create_dir_all(self.path("sys/class/kfd/kfd/proc")).unwrap();
        self.put("gpu-sampler-simulated", "");
        for (path, contents) in Scenario::open(&self.path("amd.toml")).unwrap().amd_files() {
            self.put(&path, contents);
        }
    }

    /// Replaces a file of its sysfs at one stroke.
    pub fn put(&self, path: &str, contents: impl AsRef<[u8]>) {
        let file = self.path("sys").join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(self.path("sys.draft"), contents).unwrap();
        fs::rename(self.path("sys.draft"), file).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn library(&self) -> PathBuf {
        self.path(LIBRARY)
    }

    pub fn scenario(&self) -> PathBuf {
        self.path(&format!("{LIBRARY}.toml"))
    }

    /// The sampler, under a name that marks its processes as this node's.
    pub fn sampler(&self) -> PathBuf {
        self.path(self.name())
    }

    pub fn builder(&self) -> Builder {
        let builder = Client::builder().ignore_environment().run_dir(self.path(""));
        let builder = builder.sysfs(self.path("sys"));
        builder.binary(self.sampler()).library(self.library())
    }

    /// `program`, in this node's folder, with the settings that point a client at this node.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command
            .env("GPU_SAMPLER_BINARY", self.sampler())
            .env("GPU_SAMPLER_LIBRARY", self.library());
        command
            .env("GPU_SAMPLER_RUN_DIR", self.path(""))
            .env("GPU_SAMPLER_STATE_DIR", self.path("state"))
            .env("GPU_SAMPLER_SYSFS", self.path("sys"));
        command
    }

    /// `gpu-sampler` with these arguments, which are split at spaces.
    pub fn cli(&self, arguments: &str) -> Command {
        let mut command = self.command(built("gpu-sampler-twin"));
        command.args(arguments.split_whitespace());
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.cli(arguments))
    }

    /// Runs a shell script that sees only its own processes, with the program as `$0`.
    /// `None` without user namespaces.
    pub fn in_pid_namespace(&self, script: &str) -> Option<Ran> {
        let run = |script| {
            let mut command = self.command("unshare");
            command.args(["--user", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]);
            Ran::of(command.args(["sh", "-c", script]).arg(built("gpu-sampler-twin")))
        };
        if run("true").code != Some(0) {
            crate::cannot_run("a user namespace");
            return None;
        }
        Some(run(script))
    }

    /// Every call that the driver has seen.
    pub fn calls(&self) -> Vec<Call> {
        let journal = fs::read_to_string(self.path("journal")).unwrap_or_default();
        let call = |line: &str| {
            let [pid, name, gpu] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            Some(Call { pid: pid.parse().ok()?, name: name.into(), gpu: gpu.parse().ok() })
        };
        journal.lines().filter_map(call).collect()
    }

    pub fn count(&self, call: &str) -> usize {
        self.calls().iter().filter(|seen| seen.name == call).count()
    }

    /// Changes the driver, and waits until a whole sample of it has been taken.
    pub fn show(&self, scenario: &str) {
        self.rewrite(scenario);
        let before = self.count("nvmlDeviceGetCount_v2");
        until("a sample", || (self.count("nvmlDeviceGetCount_v2") >= before + 2).then_some(()));
    }

    /// The worker that called the driver last, and its keeper.
    pub fn worker_and_keeper(&self) -> (u32, u32) {
        let worker = self.calls().last().unwrap().pid;
        (worker, state_and_parent(worker).unwrap().1)
    }

    /// This node's agents, keepers, workers and their children. Zombies are their parent's to answer for.
    pub fn processes(&self) -> Vec<u32> {
        let pids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|e| e.ok()?.file_name().to_str()?.parse().ok());
        let mut ours = BTreeSet::new();
        for pid in pids {
            let name = name_of(pid);
            // An installed tree's small sampler has its own name. Only root can tell whose it is.
            let is_installed = name == INSTALLED_NAME && has_open(pid, &self.path("samplers.lock"));
            if (is_installed || name == self.name())
                && let Some((_, parent)) = state_and_parent(pid).filter(|it| it.0 != 'Z')
            {
                ours.insert(pid);
                ours.extend((is_installed && name_of(parent) == INSTALLED_NAME).then_some(parent));
            }
        }
        ours.into_iter().collect()
    }

    /// Those that were started as `gpu-sampler ROLE`.
    pub fn running(&self, role: &str) -> Vec<u32> {
        let has_role = |pid: &u32| {
            let words = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            words.split('\0').nth(1) == Some(role)
        };
        self.processes().into_iter().filter(has_role).collect()
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        until("the samplers to end", || self.processes().is_empty().then_some(()));
        let mut names =
            fs::read_dir(self.path("")).unwrap().map(|entry| entry.unwrap().file_name());
        assert!(
            !names.any(|name| name.to_string_lossy().starts_with("core")),
            "a core file was left"
        );
    }

    fn name(&self) -> &str {
        self.folder.path().file_name().unwrap().to_str().unwrap()
    }
}

/// Empty for a process that has gone.
fn name_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default().trim().into()
}

fn has_open(pid: u32, file: &Path) -> bool {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|it| fs::read_link(it.path()).is_ok_and(|target| target == file))
}

/// What a finished command gave.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}
