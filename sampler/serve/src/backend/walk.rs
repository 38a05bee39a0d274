//! The walk over a driver's GPUs. Every source of samples goes through it, and so gets the same
//! safeguards: the blame for a crash or a hang, quarantine, the limits, and its own label.

use gpu_sampler_protocol::{
    Driver, Gpu, GpuId, GpuStatus, Problem, ProblemKind, Sample, Source, Vendor, limits,
};

use super::activity::Activity;

/// What to ask of a GPU, besides its processes and their use.
#[derive(Clone, Copy)]
pub struct Detail {
    /// Power, energy and the use of each slice.
    pub meters: bool,
    /// Errors and throttling.
    pub health: bool,
    /// What only a sample shows, and no total: memory in use, temperature and clocks.
    pub gauges: bool,
}

impl Detail {
    pub const PROCESSES: Self = Self { meters: false, health: false, gauges: false };
    pub const EVERYTHING: Self = Self { meters: true, health: true, gauges: true };
}

/// One vendor's driver. A GPU's `place` counts from 0 among that driver's. A problem from `identify` or
/// `read` costs the whole GPU, and needs to name neither the GPU nor the cost.
pub trait Backend {
    fn source(&self) -> Source;
    fn vendor(&self) -> Vendor;
    fn driver(&self) -> Driver;

    /// Begins a sample.
    fn count(&mut self) -> Result<usize, Problem>;

    /// The GPU's UUID, and whichever other labels are known by now.
    fn identify(&mut self, place: usize) -> Result<Gpu, Problem>;

    /// Its labels and figures. Each figure that fails adds to `problems`.
    fn read(
        &mut self,
        place: usize,
        id: &GpuId,
        detail: Detail,
        problems: &mut Vec<Problem>,
    ) -> Result<Gpu, Problem>;

    /// Drops what it holds of a GPU, and adds to `last` what can still be said of it.
    fn forget(&mut self, place: usize, last: &mut Gpu);
}

pub struct Walk<B: ?Sized> {
    activity: &'static Activity,
    first_index: u32,
    /// What was last known of each GPU, by place. Emptied when their number changes.
    labels: Vec<Gpu>,
    pub backend: B,
}

impl<B: Backend> Walk<B> {
    pub fn new(backend: B, first_index: u8, activity: &'static Activity) -> Self {
        activity.set_source(backend.source());
        activity.set_driver_version(backend.driver().version.as_deref());
        Self { activity, first_index: first_index.into(), labels: Vec::new(), backend }
    }
}

impl<B: Backend + ?Sized> Walk<B> {
    /// Every GPU. Those in `avoid` are listed as quarantined, and the driver is not asked about
    /// them unless their index has changed.
    pub fn sample_except(&mut self, avoid: &[GpuId], detail: Detail) -> Result<Sample, Problem> {
        let (mut sample, indexes) = self.begin()?;
        let (mut avoided, others): (Vec<u32>, Vec<u32>) =
            indexes.partition(|index| avoid.iter().any(|gpu| gpu.index == *index));
        for index in others {
            self.visit(index, avoid, detail, &mut sample);
        }
        while let Some(index) = avoided.pop() {
            let uuid = avoid.iter().find(|gpu| gpu.index == index).and_then(|gpu| gpu.uuid.clone());
            if uuid.is_some() && sample.gpus.iter().any(|gpu| gpu.uuid == uuid) {
                // The GPU to avoid turned up elsewhere, so this index is another's.
                self.visit(index, avoid, detail, &mut sample);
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
        let (mut sample, indexes) = self.begin()?;
        if indexes.contains(&index) {
            self.visit(index, &[], detail, &mut sample);
        }
        Ok(self.finish(sample))
    }

    fn begin(&mut self) -> Result<(Sample, std::ops::Range<u32>), Problem> {
        let count = self.backend.count()?;
        if count > limits::GPUS.saturating_sub(self.first_index as usize) {
            let why = format!("the driver lists {count} GPUs, and the limit is {}", limits::GPUS);
            return Err(Problem::new(ProblemKind::DriverError, why));
        }
        if count != self.labels.len() {
            for (place, last) in self.labels.iter_mut().enumerate() {
                self.backend.forget(place, last);
            }
            self.labels = vec![Gpu::default(); count];
        }
        self.activity.begin_sample(count as u32);
        Ok((Sample::default(), self.first_index..self.first_index + count as u32))
    }

    fn finish(&self, mut sample: Sample) -> Sample {
        for gpu in &mut sample.gpus {
            gpu.vendor = Some(self.backend.vendor());
        }
        (sample.source, sample.driver) = (self.backend.source(), self.backend.driver());
        sample.problems.truncate(limits::PROBLEMS);
        sample
    }

    /// Adds one GPU to `sample`, whether it answers or not.
    fn visit(&mut self, index: u32, avoid: &[GpuId], detail: Detail, sample: &mut Sample) {
        let place = (index - self.first_index) as usize;
        let mut gpu = self.ask(index, avoid, detail, sample).unwrap_or_else(|problem| {
            let mut gpu = self.labels[place].clone();
            self.backend.forget(place, &mut gpu);
            (gpu.index, gpu.status) = (index, status_after(&problem));
            if sample.gpus.iter().any(|seen| seen.uuid == gpu.uuid) {
                gpu.uuid = None;
            }
            let told = Problem::new(problem.kind, format!("GPU {index} cannot be read: {problem}"));
            sample.problems.push(told.on(gpu.id()).in_call(problem.call.as_deref()));
            gpu
        });
        gpu.index = index;
        self.activity.leave_gpu(gpu.status == GpuStatus::Ok);
        sample.gpus.push(gpu);
    }

    fn ask(
        &mut self,
        index: u32,
        avoid: &[GpuId],
        detail: Detail,
        sample: &mut Sample,
    ) -> Result<Gpu, Problem> {
        let place = (index - self.first_index) as usize;
        self.activity.enter_gpu(&GpuId { index, uuid: self.labels[place].uuid.clone() });
        let mut labels = self.backend.identify(place)?;
        let id = GpuId { index, uuid: labels.uuid.clone() };
        self.remember(place, &labels);
        if sample.gpus.iter().any(|seen| seen.uuid == id.uuid) {
            return Err(Problem::new(ProblemKind::Implausible, "it has another GPU's UUID"));
        }
        if avoid.iter().any(|gpu| gpu.uuid == id.uuid) {
            labels.status = GpuStatus::Quarantined;
            return Ok(labels);
        }
        self.activity.enter_gpu(&id);
        let mut problems = Vec::new();
        let gpu = self.backend.read(place, &id, detail, &mut problems)?;
        sample.problems.append(&mut problems);
        self.remember(place, &gpu);
        Ok(gpu)
    }

    /// A GPU that fails before it is labelled again keeps the labels that it had.
    fn remember(&mut self, place: usize, gpu: &Gpu) {
        let last = &mut self.labels[place];
        if gpu.name.is_some() || gpu.uuid != last.uuid {
            (last.uuid, last.name) = (gpu.uuid.clone(), gpu.name.clone());
            (last.minor, last.pci_address) = (gpu.minor, gpu.pci_address.clone());
        }
    }
}

fn status_after(problem: &Problem) -> GpuStatus {
    match problem.kind {
        ProblemKind::GpuLost => GpuStatus::Lost,
        ProblemKind::NoPermission => GpuStatus::NoPermission,
        _ => GpuStatus::Failed,
    }
}
