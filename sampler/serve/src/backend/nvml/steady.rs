//! Tells in one or two calls, where a full look takes four, that a GPU's processes are as they were.
//!
//! It is for a GPU that has only compute processes, without MIG. A process of another kind cannot
//! join them without taking memory, so the GPU's used memory answers for the other two lists.

use gpu_sampler_protocol::{Gpu, Process};

use super::calls::{Calls, Device};
use super::processes;
use super::query::{self, Query};
use crate::backend::walk::Detail;

#[derive(Default)]
pub struct Steady {
    /// As the last full look listed them, if the GPU is of that sort.
    processes: Option<Vec<Process>>,
    /// Whether the look before listed the same. A GPU that keeps changing is spared the extra calls.
    has_repeated: bool,
    /// From just before the last full look, so that it counts no process which that look missed.
    used_bytes: Option<u64>,
    last_check: Check,
}

/// Nearly every change shows in both, so glances take turns. One that shows in only one is found by
/// the next glance.
#[derive(Clone, Copy, Default, PartialEq)]
enum Check {
    #[default]
    Memory,
    List,
}

impl Steady {
    /// The processes, without their use, if they have not changed. A failed call is left for the
    /// full look to meet and report.
    pub fn unchanged(&mut self, query: &mut Query, device: Device) -> Option<Vec<Process>> {
        let known = self.processes.as_ref().filter(|_| self.has_repeated)?;
        let is_glance = query.detail == Detail::Glance && self.used_bytes.is_some();
        let skipped = is_glance.then_some(self.last_check);
        if skipped != Some(Check::Memory) {
            self.last_check = Check::Memory;
            let used_bytes = query::memory(query.calls, device).ok().map(|(_, used)| used);
            if std::mem::replace(&mut self.used_bytes, used_bytes)? != used_bytes? {
                return None;
            }
        }
        if skipped != Some(Check::List) {
            self.last_check = Check::List;
            if !lists_just(known, query.calls, device) {
                return None;
            }
        }
        Some(known.clone())
    }

    /// Takes what a full look has found on a GPU that is not known to have MIG on.
    pub fn note(&mut self, gpu: &Gpu) {
        let is_of_that_sort = |list: &Vec<Process>| {
            gpu.mig.is_some() && list.iter().all(|process| process.kinds.names().eq(["compute"]))
        };
        let processes = gpu.processes.clone().filter(is_of_that_sort);
        if processes == self.processes {
            self.has_repeated = true;
        } else {
            *self = Self { processes, ..Self::default() };
        }
    }
}

fn lists_just(known: &[Process], calls: &mut Calls, device: Device) -> bool {
    // Only a process keeps the mode from changing.
    if known.is_empty() && calls.mig_enabled(device).is_ok_and(|is_on| is_on) {
        return false;
    }
    processes::compute(calls, device).is_ok_and(|mut list| {
        list.records.sort_unstable_by_key(|record| record.pid);
        let listed = list.records.iter().map(|record| (record.pid, record.memory_bytes));
        listed.eq(known.iter().map(|process| (process.pid, process.memory_bytes)))
    })
}
