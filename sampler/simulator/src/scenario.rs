//! The scenario format, and how one is found and checked.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{fmt, fs, num::NonZeroU64};

use gpu_sampler_nvml_abi::SIGNATURES;
use serde::Deserialize;
use wildmatch::WildMatch;

use crate::builtin;
use crate::job::Pid;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_GPUS: usize = 255;
const MAX_RECORD_BYTES: usize = 1024;

/// What a simulated driver holds and does.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(default = "default_version")]
    pub(crate) driver: String,
    #[serde(default)]
    pub(crate) missing: Vec<Pattern>,
    pub(crate) journal: Option<PathBuf>,
    #[serde(default)]
    pub(crate) device_files: bool,
    #[serde(default)]
    pub(crate) records: Records,
    #[serde(default, rename = "gpu")]
    pub(crate) gpus: Vec<Gpu>,
    #[serde(default)]
    pub(crate) amd: Vec<crate::amd::Board>,
    #[serde(default, rename = "fault")]
    pub(crate) faults: Vec<Fault>,
    #[serde(skip)]
    pub(crate) file: Option<PathBuf>,
}

fn default_version() -> String {
    "550.163.01".into()
}

/// Names of calls, with `*` for any text.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(WildMatch);

impl Pattern {
    pub fn matches(&self, call: &str) -> bool {
        self.0.matches(call)
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let pattern = Self(WildMatch::new(&text));
        let mut calls = SIGNATURES.iter().map(|function| function.name).chain(["load", "unload"]);
        calls.any(|call| pattern.matches(call)).then_some(pattern).ok_or_else(|| {
            format!(
                "{text:?} matches no call; write `load`, `unload` or an NVML function such as \
                 `nvmlInit_v2`, with * for any text"
            )
        })
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Records {
    pub v1: RecordBytes,
    pub v2: RecordBytes,
    pub v3: RecordBytes,
    pub style: Style,
}

impl Default for Records {
    fn default() -> Self {
        Self { v1: RecordBytes(16), v2: RecordBytes(24), v3: RecordBytes(24), style: Style::Whole }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "usize")]
pub struct RecordBytes(pub usize);

impl TryFrom<usize> for RecordBytes {
    type Error = String;

    fn try_from(bytes: usize) -> Result<Self, String> {
        ((16..=MAX_RECORD_BYTES).contains(&bytes) && bytes.is_multiple_of(8))
            .then_some(Self(bytes))
            .ok_or_else(|| {
                format!("a record size is a multiple of 8 from 16 to {MAX_RECORD_BYTES}")
            })
    }
}

/// Which bytes of the caller's buffer a process list touches.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Style {
    Whole,
    Fields,
    Wiped,
    Dirty,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gpu {
    pub uuid: String,
    pub name: String,
    pub minor: Option<u32>,
    pub memory_total_bytes: u64,
    pub memory_used_bytes: Option<u64>,
    pub utilization_percent: Option<u32>,
    pub power_milliwatts: u32,
    pub busy_milliwatts: u32,
    pub power_limit_milliwatts: u32,
    pub energy_millijoules: Option<u64>,
    pub energy_step_ms: u64,
    pub temperature_celsius: u32,
    pub sm_clock_mhz: u32,
    pub memory_clock_mhz: u32,
    pub throttle_bits: u64,
    pub ecc_corrected_errors: u64,
    pub ecc_uncorrected_errors: u64,
    pub ecc_earlier_errors: u64,
    pub remap_pending: bool,
    pub remap_failed: bool,
    pub recovery_action: u32,
    pub xids: Vec<u64>,
    pub gpm: bool,
    pub sm_active_percent: u32,
    pub tensor_active_percent: u32,
    pub extra_rows: Vec<Row>,
    pub pad_rows: bool,
    #[serde(rename = "slice")]
    pub slices: Vec<Slice>,
    #[serde(rename = "process")]
    pub processes: Vec<Process>,
}

impl Default for Gpu {
    fn default() -> Self {
        Self {
            uuid: String::new(),
            name: "H100".into(),
            minor: None,
            memory_total_bytes: 80 << 30,
            memory_used_bytes: None,
            utilization_percent: None,
            power_milliwatts: 70_000,
            busy_milliwatts: 0,
            power_limit_milliwatts: 700_000,
            energy_millijoules: None,
            energy_step_ms: 100,
            temperature_celsius: 45,
            sm_clock_mhz: 1980,
            memory_clock_mhz: 2619,
            throttle_bits: 0,
            ecc_corrected_errors: 0,
            ecc_uncorrected_errors: 0,
            ecc_earlier_errors: 0,
            remap_pending: false,
            remap_failed: false,
            recovery_action: 0,
            xids: Vec::new(),
            gpm: false,
            sm_active_percent: 0,
            tensor_active_percent: 0,
            extra_rows: Vec::new(),
            pad_rows: false,
            slices: Vec::new(),
            processes: Vec::new(),
        }
    }
}

/// A utilisation row, returned as it stands.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub pid: u32,
    pub sm_percent: u32,
    pub timestamp: Option<u64>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slice {
    pub index: u8,
    pub uuid: Option<String>,
    pub instance: Option<u32>,
    pub memory_total_bytes: Option<u64>,
    #[serde(default)]
    pub utilization_percent: u32,
    #[serde(default)]
    pub forbidden: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Process {
    pub pid: Pid,
    #[serde(default = "compute")]
    pub kinds: Vec<Kind>,
    pub memory_bytes: Option<u64>,
    #[serde(default)]
    pub sm_percent: u32,
    #[serde(default)]
    pub memory_bandwidth_percent: u32,
    #[serde(default)]
    pub encoder_percent: u32,
    #[serde(default)]
    pub decoder_percent: u32,
    pub slice: Option<u8>,
    /// In milliseconds of Unix time. With either, its work goes through the driver's history.
    pub from_ms: Option<u64>,
    pub until_ms: Option<u64>,
}

fn compute() -> Vec<Kind> {
    vec![Kind::Compute]
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Compute,
    Graphics,
    Mps,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub call: Pattern,
    pub action: Action,
    pub gpu: Option<usize>,
    #[serde(default)]
    pub after: u64,
    pub every: Option<NonZeroU64>,
    pub times: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Return(u32),
    Nonsense,
    Text(Vec<u8>),
    Overrun(usize),
    DelayMs(u64),
    DelayUs(u64),
    TurnUs(u64),
    LeakMemory(usize),
    LeakDescriptors(usize),
    Flood(usize),
    Segfault,
    Abort,
    Exit,
    CorruptHeap,
    OverflowStack,
    Hang,
    Spin,
    Stop,
    BlockOn(PathBuf),
    CloseDescriptors,
    ScribbleDescriptors,
    Fork,
    SignalGroup(i32),
    SignalParent(i32),
}

/// Why a scenario cannot be used.
#[derive(Debug)]
pub struct ScenarioError(String);

impl fmt::Display for ScenarioError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ScenarioError {}

impl Scenario {
    /// Whether it has any `[[amd]]`.
    pub fn has_amd_gpus(&self) -> bool {
        !self.amd.is_empty()
    }

    /// How many `[[gpu]]` it has.
    pub fn nvidia_gpus(&self) -> usize {
        self.gpus.len()
    }

    /// The contents of each file now, by its path below `/sys`.
    pub fn amd_files(&self) -> BTreeMap<String, Vec<u8>> {
        crate::amd::files(&self.amd)
    }

    /// Reads the built-in scenario of this name, or else the file.
    pub fn open(name: &Path) -> Result<Self, ScenarioError> {
        let failed = |why: String| ScenarioError(format!("scenario {name:?}: {why}"));
        if let Some(text) = name.to_str().and_then(builtin::text) {
            return Self::parse(text).map_err(failed);
        }
        let mut scenario = read(name).and_then(|text| Self::parse(&text)).map_err(failed)?;
        let folder = name.parent().unwrap_or(name);
        scenario.journal = scenario.journal.map(|journal| folder.join(journal));
        scenario.file = Some(name.into());
        Ok(scenario)
    }

    /// The functions that this driver does not export.
    pub fn missing_symbols(&self) -> impl Iterator<Item = &'static str> {
        let names = SIGNATURES.iter().map(|function| function.name);
        names.filter(|name| self.missing.iter().any(|pattern| pattern.matches(name)))
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("it is empty; a line `[[gpu]]` makes a node with one GPU".into());
        }
        let mut scenario: Self = toml::from_str(text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            let number = text.bytes().take(start).filter(|byte| *byte == b'\n').count();
            let line: String = text.lines().nth(number).unwrap_or("").chars().take(80).collect();
            format!("line {} ({:?}): {}", number + 1, line.trim(), error.message())
        })?;
        scenario.check()?;
        for (index, gpu) in scenario.gpus.iter_mut().enumerate() {
            if gpu.uuid.is_empty() {
                gpu.uuid = format!("GPU-{index:08}-0000-0000-0000-000000000000");
            }
        }
        if scenario.device_files {
            scenario.hide_forbidden_gpus();
        }
        Ok(scenario)
    }

    /// As in a cgroup that confines devices: the other GPUs move up to fill the indexes.
    fn hide_forbidden_gpus(&mut self) {
        for (index, gpu) in self.gpus.iter_mut().enumerate() {
            gpu.minor.get_or_insert(index as u32);
        }
        self.gpus.retain(|gpu| {
            let opened = fs::File::open(format!("/dev/nvidia{}", gpu.minor.unwrap_or_default()));
            !opened.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        });
    }

    fn check(&self) -> Result<(), String> {
        let (count, all) = (self.gpus.len(), self.gpus.len() + self.amd.len());
        if all > MAX_GPUS {
            return Err(format!("it has {all} GPUs; the limit is {MAX_GPUS}"));
        }
        if let Some(gpu) = self.faults.iter().filter_map(|fault| fault.gpu).find(|g| *g >= count) {
            return Err(format!("a fault names gpu = {gpu}, but the {count} GPUs count from 0"));
        }
        for (index, gpu) in self.gpus.iter().enumerate() {
            let placed = |process: &Process| match process.slice {
                Some(wanted) => gpu.slices.iter().any(|slice| slice.index == wanted),
                None => gpu.slices.is_empty(),
            };
            if !gpu.processes.iter().all(placed) {
                return Err(format!(
                    "on GPU {index}, give each process a `slice` that is the `index` of a \
                     [[gpu.slice]], or have neither"
                ));
            }
        }
        Ok(())
    }
}

fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let outcome = fs::metadata(path).and_then(|metadata| match metadata.is_file() {
        // The sampler reads it again, which a pipe does not allow.
        false => Err(io::Error::other("it is not a regular file")),
        true => fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes),
    });
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err("no such file or built-in name; `--simulate list` shows the names".into())
        }
        Err(error) => Err(error.to_string()),
        Ok(length) if length as u64 > MAX_FILE_BYTES => Err("it is larger than 4 MiB".into()),
        Ok(_) => String::from_utf8(bytes)
            .ok()
            .filter(|text| !text.contains('\0'))
            .ok_or_else(|| "it is not UTF-8 text; save it as UTF-8".into()),
    }
}
