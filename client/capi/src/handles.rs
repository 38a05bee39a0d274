//! The handles that stand for something alive.

use gpu_sampler_client::{self as client, Members};

use crate::boundary::Failure;
use crate::totals::Totals;

/// Samples in the background, through one sampler.
pub struct Monitor {
    pub inner: client::Monitor,
}

/// A job that a monitor accounts for.
pub struct Job {
    pub inner: client::Job,
}

impl Monitor {
    pub fn start(builder: client::Builder) -> Result<Self, Failure> {
        Ok(Self { inner: client::Monitor::start(builder.build().map_err(Failure::setting)?)? })
    }

    pub fn attach(&self, members: Members) -> Result<Job, Failure> {
        Ok(Job { inner: self.inner.attach(members)? })
    }
}

impl Job {
    pub fn totals(&self, read: fn(&client::Job) -> client::Totals) -> Totals {
        Totals::new(read(&self.inner), self.inner.status())
    }
}
