//! Discovery without the driver's library, from the kernel driver's own files. It names the GPUs,
//! and knows nothing of their use.

use std::{fs, io};

use gpu_sampler_nvml_abi::*;
use gpu_sampler_protocol::relay::{Argument, Call, Returned};
use gpu_sampler_protocol::{Gpu, Problem, ProblemKind, Sample, Source, Validate, limits, text};

const ROOT: &str = "/proc/driver/nvidia";

/// No file tells whether MIG is on, so it is ruled out only for models known to lack it. A name
/// that ends in a space must match a whole word.
const WITHOUT_MIG: [&str; 15] = [
    "GeForce ",
    "Quadro ",
    "TITAN ",
    "Tesla ",
    "RTX A",
    "Ada Generation ",
    "A2 ",
    "A10 ",
    "A10G ",
    "A16 ",
    "A40 ",
    "L4 ",
    "L20 ",
    "L40 ",
    "L40S ",
];

pub fn sample() -> Result<Sample, Problem> {
    read().map_err(|error| {
        Problem::new(ProblemKind::DriverNotLoaded, format!("cannot read {ROOT}: {error}"))
    })
}

fn read() -> io::Result<Sample> {
    let mut sample = Sample::default();
    sample.source = Source::Procfs;
    let banner = fs::read_to_string(format!("{ROOT}/version"))?;
    let is_version =
        |word: &&str| word.contains('.') && word.chars().all(|c| c == '.' || c.is_ascii_digit());
    sample.driver.version =
        banner.lines().next().and_then(|line| line.split(' ').find(is_version)).map(String::from);

    // NVML counts in the order of PCI addresses, which name these folders.
    let mut folders = fs::read_dir(format!("{ROOT}/gpus"))?.collect::<io::Result<Vec<_>>>()?;
    folders.sort_by_key(fs::DirEntry::file_name);
    for folder in folders {
        let information = fs::read(folder.path().join("information"))?;
        let field = |name: &str| {
            let value = information
                .split(|byte| *byte == b'\n')
                .find_map(|line| line.strip_prefix(name.as_bytes()))?;
            Some(text::printable(value.trim_ascii(), limits::NAME_BYTES))
        };
        if field("GPU Excluded:").as_deref() == Some("Yes") {
            continue;
        }
        let mut gpu = Gpu::default();
        (gpu.index, gpu.name) = (sample.gpus.len() as u32, field("Model:"));
        gpu.vendor = Some(gpu_sampler_protocol::Vendor::Nvidia);
        gpu.minor = field("Device Minor:").and_then(|minor| minor.parse().ok());
        // With a domain of eight digits, as NVML writes it.
        gpu.pci_address =
            Some(format!("{:0>16}", folder.file_name().to_string_lossy().to_uppercase()));
        // Question marks stand in until the GPU has been initialised once.
        gpu.uuid = field("GPU UUID:").filter(|uuid| text::is_uuid(uuid));
        let name = format!(" {} ", gpu.name.as_deref().unwrap_or_default());
        gpu.mig =
            WITHOUT_MIG.iter().any(|model| name.contains(&format!(" {model}"))).then(Vec::new);
        if gpu.uuid.is_none() {
            (gpu.status, gpu.mig) = (gpu_sampler_protocol::GpuStatus::Failed, None);
            let message = format!("{ROOT} has no UUID for GPU {}", gpu.index);
            sample.problems.push(Problem::new(ProblemKind::QueryFailed, message).on(gpu.id()));
        }
        sample.gpus.push(gpu);
    }
    sample.validate().map_err(io::Error::other)?;
    Ok(sample)
}

/// Answers the calls of discovery as NVML would. Everything else is not supported.
pub fn relay(call: &Call) -> Result<Returned, Problem> {
    let sample = sample()?;
    let gpu = match call.arguments.first() {
        Some(Argument::Device(wanted)) if wanted.slice.is_none() => {
            sample.gpus.iter().find(|gpu| gpu.id().matches(&wanted.gpu))
        }
        _ => None,
    };
    let string = |text: &Option<String>| Some(format!("{}\0", text.as_ref()?).into_bytes());
    let number = |number: u32| number.to_ne_bytes().to_vec();
    let answer = match (&*call.function, gpu) {
        ("nvmlSystemGetDriverVersion" | "nvmlSystemGetNVMLVersion", _) => {
            string(&sample.driver.version)
        }
        ("nvmlDeviceGetCount_v2", _) => Some(number(sample.gpus.len() as u32)),
        (_, None) => {
            return Ok(Returned { code: NVML_ERROR_INVALID_ARGUMENT, buffers: Vec::new() });
        }
        ("nvmlDeviceGetUUID", Some(gpu)) => string(&gpu.uuid),
        ("nvmlDeviceGetName", Some(gpu)) => string(&gpu.name),
        ("nvmlDeviceGetMinorNumber", Some(gpu)) => gpu.minor.map(number),
        ("nvmlDeviceGetPciInfo_v3", Some(gpu)) => gpu.pci_address.as_deref().and_then(pci_info),
        ("nvmlDeviceGetCpuAffinity", Some(gpu)) => {
            let room = call.buffer_sizes().sum();
            gpu.pci_address
                .as_deref()
                .and_then(affinity)
                .map(|set| set.into_iter().take(room).collect())
        }
        _ => None,
    };
    let room: usize = call.buffer_sizes().sum();
    let (code, mut buffers) = match answer {
        None => (NVML_ERROR_NOT_SUPPORTED, Vec::new()),
        Some(bytes) if bytes.len() > room => (NVML_ERROR_INSUFFICIENT_SIZE, Vec::new()),
        Some(bytes) => (NVML_SUCCESS, bytes),
    };
    buffers.resize(room, 0);
    Ok(Returned { code, buffers })
}

fn sysfs(address: &str, file: &str) -> Option<String> {
    let name = format!("{:0>12}", address.trim_start_matches('0')).to_lowercase();
    Some(fs::read_to_string(format!("/sys/bus/pci/devices/{name}/{file}")).ok()?.trim().into())
}

/// The bytes of an `nvmlPciInfo_t`.
fn pci_info(address: &str) -> Option<Vec<u8>> {
    let hex = |text: &str| u32::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let id = |high, low| Some((hex(&sysfs(address, high)?)? << 16) | hex(&sysfs(address, low)?)?);
    let place = address.split([':', '.']).take(3).map(hex);
    let numbers = place.chain([id("device", "vendor"), id("subsystem_device", "subsystem_vendor")]);
    let numbers: Vec<u32> = numbers.collect::<Option<_>>()?;
    let padded = |text: &str, length: usize| format!("{text:\0<length$}").into_bytes();
    let middle = numbers.into_iter().flat_map(u32::to_ne_bytes).collect();
    Some([padded(address.get(4..)?, 16), middle, padded(address, 32)].concat())
}

/// The processors near a GPU, as a bit set. Never empty, which would end slurmd.
fn affinity(address: &str) -> Option<Vec<u8>> {
    let mask = sysfs(address, "local_cpus")?;
    let words = mask.rsplit(',').map(|word| u32::from_str_radix(word, 16).ok());
    let set: Vec<u8> =
        words.collect::<Option<Vec<_>>>()?.into_iter().flat_map(u32::to_le_bytes).collect();
    set.iter().any(|byte| *byte != 0).then_some(set)
}
