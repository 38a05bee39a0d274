//! Plausibility: what must hold of a message before anyone acts on it.

use crate::limits::{self, NAME_BYTES, TEXT_BYTES};
use crate::message::{Answer, Command, Reply, Report, Request};
use crate::probe::Listing;
use crate::relay::{Argument, Call};
use crate::{Error, Gpu, GpuId, GpuStatus, Problem, Process, Sample, Slice, text};

/// A value that can be checked against [`limits`] and against itself.
pub trait Validate {
    /// Names the first part that cannot be true.
    fn validate(&self) -> Result<(), Error>;
}

fn require(holds: bool, what: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Implausible(what)) }
}

fn at_most<T: Ord>(value: Option<T>, limit: T, what: &'static str) -> Result<(), Error> {
    require(value.is_none_or(|value| value <= limit), what)
}

fn line(value: Option<&str>, limit: usize) -> Result<(), Error> {
    require(value.is_none_or(|value| text::is_printable(value, limit)), "text")
}

fn memory(used: Option<u64>, total: Option<u64>) -> Result<(), Error> {
    at_most(total, limits::MEMORY_BYTES, "amount of memory")?;
    at_most(used, total.unwrap_or(limits::MEMORY_BYTES), "amount of memory")
}

fn distinct<'a>(uuids: impl Iterator<Item = &'a String>) -> Result<(), Error> {
    let mut uuids: Vec<_> = uuids.collect();
    uuids.sort_unstable();
    require(uuids.is_sorted_by(|a, b| a < b), "repeat of a UUID")
}

impl Validate for Request {
    fn validate(&self) -> Result<(), Error> {
        match &self.command {
            Command::SampleExcept(gpus)
            | Command::ListExcept(gpus)
            | Command::AccountExcept(gpus) => gpus.iter().try_for_each(GpuId::validate),
            Command::SampleOne(index) => GpuId { index: *index, uuid: None }.validate(),
            Command::Probe { function, gpu } => {
                line(Some(function), NAME_BYTES)?;
                GpuId { index: *gpu, uuid: None }.validate()
            }
            Command::Start(_)
            | Command::Enter(_)
            | Command::EnterAmd(_)
            | Command::Inspect(_)
            | Command::Timings
            | Command::Survey { .. }
            | Command::LeaveOutHealth => Ok(()),
            Command::Relay(call) => call.validate(),
        }
    }
}

impl Validate for Call {
    fn validate(&self) -> Result<(), Error> {
        line(Some(&self.function), NAME_BYTES)?;
        require(self.buffer_sizes().count() <= limits::BUFFERS, "number of buffers")?;
        at_most(self.buffer_sizes().max(), limits::BUFFER_BYTES, "buffer size")?;
        self.arguments.iter().try_for_each(|argument| match argument {
            Argument::Device(device) => {
                device.slice.iter().chain([&device.gpu]).try_for_each(GpuId::validate)
            }
            _ => Ok(()),
        })
    }
}

impl Validate for Reply {
    fn validate(&self) -> Result<(), Error> {
        match &self.answer {
            Answer::Probed(Listing::Failed(why) | Listing::Undecodable(why)) => {
                line(Some(why), TEXT_BYTES)
            }
            Answer::Started { .. }
            | Answer::Returned(_)
            | Answer::Entered(_)
            | Answer::Noted
            | Answer::Probed(_) => Ok(()),
            Answer::Drivers(drivers) => require(!drivers.is_empty(), "list of drivers"),
            Answer::Inspected { library, .. } => {
                line(library.path.as_deref(), TEXT_BYTES)?;
                line(library.version.as_deref(), NAME_BYTES)
            }
            Answer::Timings(timings) => {
                timings.iter().try_for_each(|timing| line(Some(&timing.call), NAME_BYTES))
            }
            Answer::Sample { sample, .. } | Answer::SampleWithExtras { sample, .. } => {
                sample.validate()
            }
            Answer::Unavailable { problem, .. } => problem.validate(),
        }
    }
}

impl Validate for Report {
    fn validate(&self) -> Result<(), Error> {
        line(self.driver_version.as_deref(), NAME_BYTES)?;
        line(self.call.as_deref(), NAME_BYTES)?;
        line(Some(&self.output), TEXT_BYTES)?;
        self.gpu.iter().try_for_each(GpuId::validate)
    }
}

impl Validate for Sample {
    fn validate(&self) -> Result<(), Error> {
        line(self.driver.version.as_deref(), NAME_BYTES)?;
        line(self.driver.library.as_deref(), TEXT_BYTES)?;
        require(self.gpus.is_sorted_by(|a, b| a.index < b.index), "order of GPUs")?;
        distinct(self.gpus.iter().filter_map(|gpu| gpu.uuid.as_ref()))?;
        self.gpus.iter().try_for_each(Gpu::validate)?;
        self.problems.iter().try_for_each(Problem::validate)
    }
}

impl Validate for GpuId {
    fn validate(&self) -> Result<(), Error> {
        require((self.index as usize) < limits::GPUS, "GPU index")?;
        require(self.uuid.as_deref().is_none_or(text::is_uuid), "UUID")
    }
}

impl Validate for Gpu {
    fn validate(&self) -> Result<(), Error> {
        self.id().validate()?;
        at_most(self.minor, limits::MINOR, "minor number")?;
        line(self.name.as_deref(), NAME_BYTES)?;
        line(self.pci_address.as_deref(), NAME_BYTES)?;
        if self.status != GpuStatus::Ok {
            let figures =
                (self.memory_total_bytes, self.memory_used_bytes, self.energy_millijoules);
            let rates = (self.utilization_percent, self.power_milliwatts, self.window_milliseconds);
            let lists = self.mig.is_none() && self.processes.is_none();
            let unknown = figures == (None, None, None) && rates == (None, None, 0) && lists;
            return require(unknown, "figure of a GPU that did not answer");
        }
        require(self.uuid.is_some(), "GPU without a UUID")?;
        memory(self.memory_used_bytes, self.memory_total_bytes)?;
        at_most(self.utilization_percent, 100, "utilisation")?;
        at_most(self.power_milliwatts, limits::POWER_MILLIWATTS, "power draw")?;
        at_most(self.energy_millijoules, limits::ENERGY_MILLIJOULES, "energy counter")?;
        require(self.window_milliseconds <= limits::WINDOW_MILLISECONDS, "time window")?;

        let slices = self.mig.as_deref().unwrap_or_default();
        distinct(slices.iter().map(|slice| &slice.uuid))?;
        slices.iter().try_for_each(Slice::validate)?;

        let processes = self.processes.as_deref().unwrap_or_default();
        let rising = |a: &Process, b: &Process| (a.pid, &a.mig_uuid) < (b.pid, &b.mig_uuid);
        require(processes.is_sorted_by(rising), "order of processes")?;
        processes.iter().try_for_each(|process| {
            require((1..=limits::PID).contains(&process.pid), "pid")?;
            require(process.kinds.names().next().is_some(), "process of no kind")?;
            memory(process.memory_bytes, self.memory_total_bytes)?;
            at_most(process.sm_percent, 100, "utilisation")?;
            let listed = |uuid: &String| slices.iter().any(|slice| slice.uuid == *uuid);
            require(process.mig_uuid.as_ref().is_none_or(listed), "slice of a process")
        })
    }
}

impl Validate for Slice {
    fn validate(&self) -> Result<(), Error> {
        require(text::is_uuid(&self.uuid), "UUID")?;
        memory(self.memory_used_bytes, self.memory_total_bytes)?;
        at_most(self.utilization_percent, 100, "utilisation")
    }
}

impl Validate for Problem {
    fn validate(&self) -> Result<(), Error> {
        line(self.call.as_deref(), NAME_BYTES)?;
        line(Some(&self.message), TEXT_BYTES)?;
        self.gpu.iter().try_for_each(GpuId::validate)
    }
}
