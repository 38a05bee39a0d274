//! The NVML binding. NVML's types stay in here; what leaves is the protocol's model.

mod answer;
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
mod utilization;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use gpu_sampler_protocol::message::DriverChoice;
use gpu_sampler_protocol::relay::{Call, Returned};
use gpu_sampler_protocol::{Driver, Gpu, GpuId, Problem, Source, Vendor};

use super::activity::Activity;
use super::walk::{Backend, Detail};
use calls::Calls;
use gpu::Known;
use query::Query;

/// An initialised driver.
pub struct Nvml {
    calls: Calls,
    driver: Driver,
    source: Source,
    /// By index.
    known: BTreeMap<usize, Known>,
}

impl Nvml {
    pub fn start(choice: &DriverChoice, activity: &'static Activity) -> Result<Self, Problem> {
        let library = library::load(choice, activity)?;
        let mut calls = Calls::new(library.table, activity)?;
        calls.init().map_err(|failure| failure.fatal())?;
        let mut driver = Driver::default();
        (driver.version, driver.library) =
            (calls.version(calls.table.nvmlSystemGetDriverVersion).ok(), library.name);
        Ok(Self { calls, driver, source: library.source, known: BTreeMap::new() })
    }

    pub fn stop(mut self) {
        let _ = self.calls.shutdown();
    }

    /// Makes one call that no sample covers.
    pub fn relay(&mut self, call: &Call) -> Returned {
        relay::relay(&mut self.calls, call)
    }
}

impl Backend for Nvml {
    fn source(&self) -> Source {
        self.source
    }

    fn vendor(&self) -> Vendor {
        Vendor::Nvidia
    }

    fn driver(&self) -> Driver {
        self.driver.clone()
    }

    fn count(&mut self) -> Result<usize, Problem> {
        self.calls.count().map(|count| count as usize).map_err(|failure| failure.fatal())
    }

    fn identify(&mut self, place: usize) -> Result<Gpu, Problem> {
        let known = match self.known.entry(place) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(empty) => empty.insert(Known::identify(&mut self.calls, place as u32)?),
        };
        Ok(known.labels.clone())
    }

    fn read(
        &mut self,
        place: usize,
        id: &GpuId,
        detail: Detail,
        problems: &mut Vec<Problem>,
    ) -> Result<Gpu, Problem> {
        let known = self.known.get_mut(&place).expect("the walk identifies a GPU first");
        let (calls, record_bytes) = (&mut self.calls, &mut self.driver.process_record_bytes);
        Ok(known.sample(&mut Query { calls, gpu: id.clone(), detail, problems, record_bytes })?)
    }

    /// Its handle is then looked up again.
    fn forget(&mut self, place: usize, last: &mut Gpu) {
        let (Some(mut known), calls) = (self.known.remove(&place), &mut self.calls) else { return };
        known.gpm.forget(calls, |_| true);
        if known.labels.name.is_some() {
            *last = known.labels;
        }
        (last.last_xid, last.xid_errors) =
            calls.activity.about_health(|| known.health.forget(calls));
    }
}
