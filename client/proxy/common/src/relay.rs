//! Calls that are relayed one by one, through a private agent that lives only while they keep
//! coming. It starts in the caller's cgroups, so it finds just the GPUs that the caller would.

use gpu_sampler_nvml_abi::{NVML_ERROR_LIBRARY_NOT_FOUND, NVML_ERROR_TIMEOUT, NVML_ERROR_UNKNOWN};
use gpu_sampler_os::budget::Budget;
use gpu_sampler_protocol::agent::{Library, Reply, Request};
use gpu_sampler_protocol::relay::{Call, Returned};

use crate::host::Host;
use crate::link::{Broken, FIRST_DEADLINE, Link};
use crate::{Answer, agent};

pub struct Relay {
    library: Library,
    link: Option<Link>,
    /// The caller's cgroups at its last call. An agent from other ones sees other GPUs.
    cgroups: Option<Vec<u8>>,
}

impl Relay {
    pub fn new(library: Library) -> Self {
        Self { library, link: None, cgroups: None }
    }

    pub fn start(&mut self, host: &'static Host) -> Answer<()> {
        self.ask(host, &Request::Start, true).map(drop)
    }

    /// A call that an agent may have made is sent to another only if it `may_repeat`.
    pub fn call(&mut self, host: &'static Host, call: Call, may_repeat: bool) -> Answer<Returned> {
        match self.ask(host, &Request::Relay(call.clone()), may_repeat)? {
            Reply::Returned(returned) if call.is_answered_by(&returned) => Ok(returned),
            _ => Err(NVML_ERROR_UNKNOWN),
        }
    }

    /// A step's end does not wait: its agent has left the job.
    pub fn close(&mut self, host: &Host) {
        if let Some(link) = self.link.take().filter(|_| !host.is_slurmstepd()) {
            link.close();
        }
    }

    fn ask(&mut self, host: &'static Host, request: &Request, may_repeat: bool) -> Answer<Reply> {
        let cgroups = std::fs::read("/proc/self/cgroup").ok();
        if cgroups != self.cgroups {
            (self.link, self.cgroups) = (None, cgroups);
        }
        for _ in 0..3 {
            let mut link = match self.link.take() {
                Some(link) => link,
                None => agent::private(
                    host,
                    self.library.relay_role(),
                    &mut Budget::new(FIRST_DEADLINE, None),
                )
                .map_err(|_| NVML_ERROR_LIBRARY_NOT_FOUND)?,
            };
            let mut budget = Budget::new(link.deadline, None);
            if link.send(request, &mut budget).is_err() {
                continue;
            }
            match link.answer(&mut budget, true) {
                Ok(reply) => {
                    self.link = Some(link);
                    return if let Reply::Failed(code) = reply { Err(code) } else { Ok(reply) };
                }
                Err(Broken::Late) => return Err(NVML_ERROR_TIMEOUT),
                Err(Broken::Ended) if may_repeat => {}
                Err(_) => break,
            }
        }
        Err(NVML_ERROR_UNKNOWN)
    }
}
