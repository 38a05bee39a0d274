//! The NVML binding. NVML's types stay in here; what leaves is the protocol's model.

mod calls;
mod failure;
mod gpm;
mod gpu;
mod health;
mod library;
mod mig;
pub mod probe;
mod processes;
mod query;
pub mod records;
mod relay;
mod scratch;
mod utilization;

use gpu_sampler_protocol::message::DriverChoice;
use gpu_sampler_protocol::relay::{Call, Returned};
use gpu_sampler_protocol::{Driver, Gpu, GpuId, GpuStatus, Problem, Sample, Vendor, limits};

use crate::backend::activity::Activity;
use calls::Calls;
use failure::{Failure, Queried};
use gpu::Known;
pub use health::PROGRAMS_XIDS;
pub use query::Detail;
use query::Query;

/// An initialised driver.
pub struct Nvml {
    calls: Calls,
    driver: Driver,
    /// By index. Emptied when the number of GPUs changes.
    slots: Vec<Slot>,
    /// Of the sample in progress.
    detail: Detail,
}

#[derive(Default)]
struct Slot {
    known: Option<Known>,
    /// What was last known of a GPU that has stopped answering.
    labels: Gpu,
}

impl Nvml {
    /// Loads and initialises a driver, noting each step in `activity`.
    pub fn start(choice: &DriverChoice, activity: &'static Activity) -> Result<Self, Problem> {
        let library = library::load(choice, activity)?;
        let mut calls = Calls::new(library.table, activity)?;
        calls.init().map_err(|failure| failure.fatal())?;
        let mut driver = Driver::default();
        (driver.version, driver.library) =
            (calls.version(calls.table.nvmlSystemGetDriverVersion).ok(), library.name);
        activity.set_driver_version(driver.version.as_deref());
        Ok(Self { calls, driver, slots: Vec::new(), detail: Detail::Everything })
    }

    /// Lets go of the GPUs. Some drivers wedge if a process leaves without this.
    pub fn stop(mut self) {
        let _ = self.calls.shutdown();
    }

    /// Every GPU. Those in `avoid` are listed as quarantined, and the driver is not asked about
    /// them unless their index has changed.
    pub fn sample_except(&mut self, avoid: &[GpuId], detail: Detail) -> Result<Sample, Problem> {
        let mut sample = self.begin(detail)?;
        let (mut avoided, others): (Vec<u32>, Vec<u32>) = (0..self.slots.len() as u32)
            .partition(|index| avoid.iter().any(|gpu| gpu.index == *index));
        for index in others {
            self.visit(index, avoid, &mut sample);
        }
        while let Some(index) = avoided.pop() {
            let uuid = avoid.iter().find(|gpu| gpu.index == index).and_then(|gpu| gpu.uuid.clone());
            if uuid.is_some() && sample.gpus.iter().any(|gpu| gpu.uuid == uuid) {
                // The GPU to avoid turned up elsewhere, so this index is another's.
                self.visit(index, avoid, &mut sample);
            } else {
                let mut gpu = Gpu::default();
                (gpu.index, gpu.uuid, gpu.status) = (index, uuid, GpuStatus::Quarantined);
                sample.gpus.push(gpu);
            }
        }
        sample.gpus.sort_by_key(|gpu| gpu.index);
        Ok(self.finish(sample))
    }

    /// The GPU at `index`, or none if there is no such GPU.
    pub fn sample_one(&mut self, index: u32, detail: Detail) -> Result<Sample, Problem> {
        let mut sample = self.begin(detail)?;
        if (index as usize) < self.slots.len() {
            self.visit(index, &[], &mut sample);
        }
        Ok(self.finish(sample))
    }

    /// Makes one call that no sample covers.
    pub fn relay(&mut self, call: &Call) -> Returned {
        relay::relay(&mut self.calls, call)
    }

    fn begin(&mut self, detail: Detail) -> Result<Sample, Problem> {
        self.detail = detail;
        let count = self.calls.count().map_err(|failure| failure.fatal())?;
        if count as usize > limits::GPUS {
            let what = format!("{count} GPUs, and the limit is {}", limits::GPUS);
            return Err(
                Failure::nonsense(self.calls.table.nvmlDeviceGetCount_v2.name, what).fatal()
            );
        }
        if count as usize != self.slots.len() {
            (0..self.slots.len()).for_each(|index| _ = self.forget(index));
            self.slots = (0..count).map(|_| Slot::default()).collect();
        }
        self.calls.activity.begin_sample(count);
        Ok(Sample::default())
    }

    fn finish(&self, mut sample: Sample) -> Sample {
        sample.gpus.iter_mut().for_each(|gpu| gpu.vendor = Some(Vendor::Nvidia));
        (sample.source, sample.driver) = (self.calls.activity.source(), self.driver.clone());
        sample.problems.truncate(limits::PROBLEMS);
        sample
    }

    /// Adds one GPU to `sample`, whether it answers or not.
    fn visit(&mut self, index: u32, avoid: &[GpuId], sample: &mut Sample) {
        let gpu = self.ask(index, avoid, sample).unwrap_or_else(|failure| {
            let xids = self.forget(index as usize);
            let mut gpu = self.slots[index as usize].labels.clone();
            (gpu.last_xid, gpu.xid_errors) = xids;
            (gpu.index, gpu.status) = (index, failure.status());
            gpu.uuid
                .take_if(|uuid| sample.gpus.iter().any(|seen| seen.uuid.as_ref() == Some(uuid)));
            sample
                .problems
                .push(failure.problem(format!("GPU {index} cannot be read")).on(gpu.id()));
            gpu
        });
        self.calls.activity.leave_gpu(gpu.status == GpuStatus::Ok);
        sample.gpus.push(gpu);
    }

    fn ask(&mut self, index: u32, avoid: &[GpuId], sample: &mut Sample) -> Queried<Gpu> {
        let (slot, calls) = (&mut self.slots[index as usize], &mut self.calls);
        let known = match &mut slot.known {
            Some(known) => known,
            empty => {
                calls.activity.enter_gpu(&GpuId { index, uuid: slot.labels.uuid.clone() });
                empty.insert(Known::identify(calls, index)?)
            }
        };
        let id = known.labels.id();
        if sample.gpus.iter().any(|seen| seen.uuid == id.uuid) {
            return Err(Failure::nonsense(
                calls.table.nvmlDeviceGetUUID.name,
                "another GPU's UUID",
            ));
        }
        if avoid.iter().any(|gpu| gpu.uuid == id.uuid) {
            let mut gpu = known.labels.clone();
            gpu.status = GpuStatus::Quarantined;
            return Ok(gpu);
        }
        calls.activity.enter_gpu(&id);
        let record_bytes = &mut self.driver.process_record_bytes;
        let mut query =
            Query { calls, gpu: id, detail: self.detail, problems: Vec::new(), record_bytes };
        let gpu = known.sample(&mut query)?;
        sample.problems.append(&mut query.problems);
        Ok(gpu)
    }

    /// Drops a GPU's handle, so that it is looked up again. Returns its last Xid and their count.
    fn forget(&mut self, index: usize) -> (Option<u32>, Option<u64>) {
        let (slot, calls) = (&mut self.slots[index], &mut self.calls);
        let Some(mut known) = slot.known.take() else { return (None, None) };
        known.gpm.forget(calls, |_| true);
        // A GPU that fails before it is labelled again keeps the labels that it had.
        if known.labels.name.is_some() || known.labels.uuid != slot.labels.uuid {
            slot.labels = known.labels;
        }
        calls.activity.about_health(|| known.health.forget(calls))
    }
}
