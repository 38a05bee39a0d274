//! What a job is charged for: a whole GPU, or one of its slices.

use crate::{Gpu, Process, Slice};

#[derive(Clone, Copy)]
pub struct Unit<'a> {
    pub gpu: &'a Gpu,
    pub slice: Option<&'a Slice>,
}

impl<'a> Unit<'a> {
    pub fn whole(gpu: &'a Gpu) -> Self {
        Self { gpu, slice: None }
    }

    pub fn slices_of(gpu: &'a Gpu) -> impl Iterator<Item = Self> {
        gpu.mig.iter().flatten().map(move |slice| Self { gpu, slice: Some(slice) })
    }

    pub fn uuid(self) -> Option<&'a String> {
        self.slice.map(|slice| &slice.uuid).or(self.gpu.uuid.as_ref())
    }

    /// Those that it lists, and those that have only worked on it.
    pub fn processes(self) -> impl Iterator<Item = &'a Process> {
        self.lists().flatten().filter(move |process| self.has(process))
    }

    /// Those with this pid. An MPS server's figures are those of all its clients, so it is left out.
    pub fn with_pid(self, pid: u32) -> impl Iterator<Item = &'a Process> {
        let with_pid = move |sorted: &'a Vec<Process>| {
            let rest = sorted.iter().skip(sorted.partition_point(|process| process.pid < pid));
            rest.take_while(move |process| process.pid == pid)
        };
        self.lists().flat_map(with_pid).filter(move |it| self.has(it) && !it.kinds.mps_server)
    }

    fn lists(self) -> impl Iterator<Item = &'a Vec<Process>> {
        [&self.gpu.processes, &self.gpu.unlisted_processes].into_iter().flatten()
    }

    fn has(self, process: &Process) -> bool {
        self.slice.is_none_or(|slice| process.mig_uuid.as_ref() == Some(&slice.uuid))
    }

    /// Whether the driver tells only how busy it is, and not which process is.
    pub fn has_only_device_use(self) -> bool {
        self.slice.is_some() || self.gpu.has_only_device_use
    }

    pub fn utilization_percent(self) -> Option<u8> {
        self.slice.map_or(self.gpu.utilization_percent, |slice| slice.utilization_percent)
    }

    /// Its part of its GPU, which for a slice goes by memory. Slices that share their memory each have
    /// all of it in the sample, so they never add up to more than 1.
    pub fn size(self) -> Option<f64> {
        let Some(slice) = self.slice else { return Some(1.0) };
        let of_slices: u64 =
            self.gpu.mig.iter().flatten().filter_map(|it| it.memory_total_bytes).sum();
        let whole = of_slices.max(self.gpu.memory_total_bytes.unwrap_or(0));
        Some(slice.memory_total_bytes.filter(|bytes| *bytes > 0)? as f64 / whole as f64)
    }

    pub fn memory_total_bytes(self) -> Option<u64> {
        self.slice.map_or(self.gpu.memory_total_bytes, |slice| slice.memory_total_bytes)
    }
}
