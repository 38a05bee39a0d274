//! What a host may rely on in anything that was accepted, stated apart from `Validate`.

use std::collections::HashSet;
use std::hash::Hash;

use gpu_sampler_protocol::figures::FIGURES;
use gpu_sampler_protocol::message::{Answer, Command, Report};
use gpu_sampler_protocol::{Gpu, GpuId, GpuStatus, Problem, limits};

pub fn command(command: &Command) {
    match command {
        Command::SampleExcept(gpus) => {
            assert!(gpus.len() <= limits::GPUS);
            gpus.iter().for_each(id);
        }
        Command::SampleOne(index) => assert!((*index as usize) < limits::GPUS),
        _ => {}
    }
}

pub fn answer(answer: &Answer) {
    match answer {
        Answer::Sample { sample, .. } => {
            [&sample.driver.version, &sample.driver.library].into_iter().flatten().for_each(line);
            assert!(sample.gpus.is_sorted_by_key(|gpu| gpu.index));
            distinct(sample.gpus.iter().map(|gpu| gpu.index));
            distinct(sample.gpus.iter().flat_map(|gpu| &gpu.uuid));
            sample.gpus.iter().for_each(gpu);
            assert!(sample.problems.len() <= limits::PROBLEMS);
            sample.problems.iter().for_each(problem);
        }
        Answer::Unavailable { problem: why, .. } => problem(why),
        _ => {}
    }
}

pub fn report(report: &Report) {
    report.driver_version.iter().chain(&report.call).chain([&report.output]).for_each(line);
    report.gpu.iter().for_each(id);
}

/// Safe to log and to show on a terminal.
pub fn line(text: impl AsRef<str>) {
    let text = text.as_ref();
    assert!(text.len() <= limits::TEXT_BYTES && !text.contains(char::is_control), "{text:?}");
}

fn problem(problem: &Problem) {
    problem.call.iter().chain([&problem.message]).for_each(line);
    problem.gpu.iter().for_each(id);
}

fn id(gpu: &GpuId) {
    assert!((gpu.index as usize) < limits::GPUS);
    gpu.uuid.iter().for_each(uuid);
}

/// Safe as a label, without escapes.
fn uuid(text: impl AsRef<str>) {
    let text = text.as_ref();
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\"\\,".contains(&byte);
    assert!(!text.is_empty() && text.bytes().all(is_plain), "UUID {text:?}");
}

fn gpu(gpu: &Gpu) {
    id(&gpu.id());
    gpu.name.iter().chain(&gpu.pci_address).for_each(line);
    if gpu.status != GpuStatus::Ok {
        let mut labels = Gpu::default();
        (labels.index, labels.minor, labels.status) = (gpu.index, gpu.minor, gpu.status);
        (labels.uuid, labels.name) = (gpu.uuid.clone(), gpu.name.clone());
        (labels.pci_address, labels.vendor) = (gpu.pci_address.clone(), gpu.vendor);
        (labels.last_xid, labels.xid_errors) = (gpu.last_xid, gpu.xid_errors);
        return assert_eq!(*gpu, labels, "a GPU that did not answer has figures");
    }
    assert!(gpu.uuid.is_some());
    usage(gpu.memory_used_bytes, gpu.memory_total_bytes, gpu.utilization_percent);
    assert!(gpu.power_milliwatts <= Some(limits::POWER_MILLIWATTS));
    assert!(gpu.energy_millijoules <= Some(limits::ENERGY_MILLIJOULES));
    assert!(gpu.temperature_celsius <= Some(150) && gpu.sm_active_percent <= Some(100));
    assert!(FIGURES.iter().all(|figure| (figure.get)(gpu) <= Some(figure.most)));
    assert!(gpu.window_milliseconds <= limits::WINDOW_MILLISECONDS);

    let slices = || gpu.mig.iter().flatten();
    distinct(slices().map(|slice| &slice.uuid));
    for slice in slices() {
        uuid(&slice.uuid);
        usage(slice.memory_used_bytes, slice.memory_total_bytes, slice.utilization_percent);
    }
    let processes = || gpu.processes.iter().flatten();
    distinct(processes().map(|process| (process.pid, &process.mig_uuid)));
    let unlisted = || gpu.unlisted_processes.iter().flatten();
    distinct(unlisted().map(|process| process.pid));
    assert!(unlisted().all(|one| processes().all(|listed| listed.pid != one.pid)));
    for process in processes().chain(unlisted()) {
        assert!(process.percents().iter().all(|percent| *percent <= Some(100)));
        assert!(process.occupancy_percent <= Some(100));
        assert!((1..=limits::PID).contains(&process.pid), "pid {}", process.pid);
        usage(process.memory_bytes, gpu.memory_total_bytes, process.sm_percent);
        assert!(process.mig_uuid.iter().all(|uuid| slices().any(|slice| slice.uuid == *uuid)));
    }
}

fn usage(used: Option<u64>, total: Option<u64>, percent: Option<u8>) {
    let total = total.unwrap_or(limits::MEMORY_BYTES);
    assert!(used <= Some(total) && total <= limits::MEMORY_BYTES, "{used:?} of {total} bytes");
    assert!(percent <= Some(100), "{percent:?} percent");
}

fn distinct<T: Eq + Hash>(mut items: impl Iterator<Item = T>) {
    let mut seen = HashSet::new();
    assert!(items.all(|item| seen.insert(item)), "something is listed twice");
}
