//! The handles that stand for something alive.

use std::sync::{Arc, OnceLock, Weak};

use gpu_sampler_client::{self as client, Members, Source};

use crate::boundary::Failure;
use crate::totals::Totals;

/// Samples in the background, through one sampler.
pub struct Monitor {
    pub inner: Arc<client::Monitor>,
    /// Set when it stops, for the jobs that outlive it.
    last_source: Arc<OnceLock<Source>>,
}

/// A job that a monitor accounts for.
pub struct Job {
    pub inner: client::Job,
    monitor: Weak<client::Monitor>,
    last_source: Arc<OnceLock<Source>>,
}

impl Monitor {
    pub fn start(builder: client::Builder) -> Result<Self, Failure> {
        let inner = client::Monitor::start(builder.build().map_err(Failure::setting)?)?;
        Ok(Self { inner: inner.into(), last_source: Arc::default() })
    }

    pub fn attach(&self, members: Members) -> Result<Job, Failure> {
        let inner = self.inner.attach(members)?;
        let (monitor, last_source) = (Arc::downgrade(&self.inner), self.last_source.clone());
        Ok(Job { inner, monitor, last_source })
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        let _ = self.last_source.set(self.inner.latest().status().source);
    }
}

impl Job {
    /// Totals carry their source, so that simulated ones always say so.
    pub fn totals(&self, read: fn(&client::Job) -> client::Totals) -> Totals {
        let totals = read(&self.inner);
        let source = self.monitor.upgrade().map(|monitor| monitor.latest().status().source);
        Totals::new(&totals, source.or_else(|| self.last_source.get().copied()).unwrap_or_default())
    }
}
