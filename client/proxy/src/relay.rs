//! Calls that are relayed one by one, through a private agent that lives only while they keep
//! coming. It starts in the caller's cgroups, so it finds just the GPUs that the caller would.

use gpu_sampler_node::budget::Budget;
use gpu_sampler_nvml_abi::{NVML_ERROR_LIBRARY_NOT_FOUND, NVML_ERROR_TIMEOUT, NVML_ERROR_UNKNOWN};
use gpu_sampler_protocol::agent::{Reply, Request};
use gpu_sampler_protocol::relay::{Argument, Call, Returned};

use crate::host::Host;
use crate::link::{Broken, FIRST_DEADLINE, Link};
use crate::{Answer, agent};

#[derive(Default)]
pub struct Relay {
    link: Option<Link>,
    /// The caller's cgroups at its last call. An agent from other ones sees other GPUs.
    cgroups: Option<Vec<u8>>,
    /// The GPU whose MIG mode was just asked in vain. Slurm reads that as off, and would hand out
    /// a GPU that is in slices. It asks for the minor number next, and leaves out a GPU without.
    unknown_mig: Option<Argument>,
}

impl Relay {
    pub fn start(&mut self, host: &'static Host) -> Answer<()> {
        self.ask(host, &Request::Start, true).map(drop)
    }

    pub fn call(&mut self, host: &'static Host, call: Call) -> Answer<Returned> {
        let device = call.arguments.first();
        if call.function == "nvmlDeviceGetMinorNumber" && self.unknown_mig.as_ref() == device {
            return Err(NVML_ERROR_UNKNOWN);
        }
        let may_repeat = !call.function.starts_with("nvmlDeviceSet");
        let answer = match self.ask(host, &Request::Relay(call.clone()), may_repeat) {
            Ok(Reply::Returned(returned)) if call.is_answered_by(&returned) => Ok(returned),
            Ok(_) => Err(NVML_ERROR_UNKNOWN),
            Err(code) => Err(code),
        };
        if call.function == "nvmlDeviceGetMigMode" {
            self.unknown_mig = device.filter(|_| answer.is_err()).cloned();
        }
        answer
    }

    /// A step's end does not wait: its agent has left the job.
    pub fn close(&mut self, host: &Host) {
        if let Some(link) = self.link.take().filter(|_| !host.is_slurmstepd()) {
            link.close();
        }
    }

    /// A request that an agent may have acted on is sent to another only if it `may_repeat`.
    fn ask(&mut self, host: &'static Host, request: &Request, may_repeat: bool) -> Answer<Reply> {
        let cgroups = std::fs::read("/proc/self/cgroup").ok();
        if cgroups != self.cgroups {
            (self.link, self.cgroups) = (None, cgroups);
        }
        for _ in 0..3 {
            let mut link = match self.link.take() {
                Some(link) => link,
                None => agent::private(host, "relay", &mut Budget::new(FIRST_DEADLINE, None))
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
