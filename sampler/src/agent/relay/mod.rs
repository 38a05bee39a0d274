//! `gpu-sampler relay`: a private agent that makes one caller's single calls.
//!
//! For Slurm's daemons it lives only while those keep coming. The off switch does not stop theirs: it
//! must not take a node's GPUs away, nor leave clocks set. Any other caller of NVML is a monitor, which keeps
//! the driver until it shuts NVML down or sampling is switched off.

mod recent_faults;

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use gpu_sampler_client::{Client, Error, ProblemKind, Settings};
use gpu_sampler_nvml_abi::*;
use gpu_sampler_os::daemon::Daemon;
use gpu_sampler_os::device_files;
use gpu_sampler_protocol::agent::{Library, Reply, Request};
use gpu_sampler_protocol::message::DriverChoice;
use gpu_sampler_protocol::relay::{Call, Returned};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::caller::Caller;
use super::return_code::{Answer, code_of};
use super::view::View;
use super::wire;
use crate::running::Identity;
use crate::slurm::cgroups;
use crate::{detach, os};
use recent_faults::RecentFaults;

const IDLE_LIMIT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub fn main(library: Library) -> ! {
    let socket = detach::connection(library.relay_role());
    detach::fork();
    let _ = serve(socket, library);
    os::leave(0)
}

fn serve(mut socket: UnixStream, library: Library) -> io::Result<()> {
    let identity = Identity::of_peer(&socket).ok_or(io::ErrorKind::PermissionDenied)?;
    let Request::Hello(variables) = wire::first_request(&mut socket)? else { return Ok(()) };
    let caller = Caller::new(identity, variables).ok_or(io::ErrorKind::InvalidData)?;
    wire::reply(&mut socket, &caller.welcome())?;
    let mut relay = Relay::new(&caller.settings, library);
    let is_monitor = library == Library::Nvml && Daemon::of(caller.identity.id.pid).is_none();
    let is_off = || caller.settings.switched_off().is_some();

    // Slurm waits for whatever stays in a step's cgroup. So we note which GPUs can be reached from
    // in there, and leave before the first answer.
    let mut view = None;
    if caller.identity.step.is_some() && cgroups::is_in_job() {
        view =
            device_files::is_any_denied().then(|| View::take(library, |call| relay.insist(call)));
        let _ = cgroups::leave_job(&relay.sessions);
    }
    loop {
        let answer = match (wire::read(&mut socket)?, &view) {
            (Request::Start, _) if is_monitor && is_off() => Ok(Reply::Done),
            (Request::Relay(call), _) if is_monitor && !changes_clocks(&call) => {
                relay.call_for_monitor(&call, is_off()).map(Reply::Returned)
            }
            (Request::Start, _) => {
                relay.ask(library == Library::Nvml, Client::start_driver).map(|()| Reply::Done)
            }
            (Request::Relay(call), None) => relay.call(&call).map(Reply::Returned),
            (Request::Relay(call), Some(view)) => {
                view.call(call, |call| relay.call(call)).map(Reply::Returned)
            }
            _ => return Ok(()),
        };
        let mut replies: Vec<_> = relay.notes.drain(..).map(Reply::Note).collect();
        replies.push(answer.unwrap_or_else(Reply::Failed));
        wire::reply(&mut socket, &replies)?;
        // A request that slips in is still answered. A later one fails to be sent, and so is known
        // not to have been made.
        while poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&IDLE_LIMIT)) == Ok(0) {
            if !is_monitor || is_off() {
                socket.shutdown(Shutdown::Read)?;
            }
        }
    }
}

fn changes_clocks(call: &Call) -> bool {
    ["nvmlDeviceSet", "nvmlDeviceReset"].iter().any(|verb| call.function.starts_with(verb))
}

struct Relay {
    library: Library,
    driver: Client,
    /// Set once discovery has fallen back to the kernel's files.
    fallback: Option<Client>,
    /// Of every sampler so far.
    sessions: Vec<u32>,
    notes: Vec<String>,
    last_noted: Option<ProblemKind>,
    /// The function that the driver was in as the last request failed.
    failed_in: Option<String>,
    recent_faults: RecentFaults,
}

impl Relay {
    fn new(settings: &Settings, library: Library) -> Self {
        let driver = Client::unlisted(settings.for_only(match library {
            Library::Nvml => settings.driver.clone(),
            Library::RocmSmi => DriverChoice::RocmSmi,
        }));
        Self {
            library,
            driver,
            fallback: None,
            sessions: Vec::new(),
            notes: Vec::new(),
            last_noted: None,
            failed_in: None,
            recent_faults: RecentFaults::default(),
        }
    }

    fn call_for_monitor(&mut self, call: &Call, is_off: bool) -> Answer<Returned> {
        if is_off {
            // Dropping a client ends its sampler.
            self.driver = Client::unlisted(self.driver.settings().clone());
            return Err(NVML_ERROR_UNKNOWN);
        }
        if self.recent_faults.expire(Instant::now()) {
            self.fallback = None;
            self.driver.rearm();
        }
        if self.recent_faults.bars(call) {
            return Err(NVML_ERROR_UNKNOWN);
        }
        let mut answer = self.ask(false, |client| client.relay(call));
        if answer.is_err() {
            self.recent_faults.add(Instant::now(), None);
            answer = self.ask(false, |client| client.relay(call));
        }
        let is_culprit = answer.is_err() && self.failed_in.as_ref() == Some(&call.function);
        if is_culprit {
            self.driver.rearm();
        } else if answer.is_err() && self.driver.settings().for_fallback().is_some() {
            answer = self.ask(true, |client| client.relay(call));
        }
        if answer.is_err() || self.fallback.is_some() {
            self.recent_faults.add(Instant::now(), is_culprit.then_some(call));
        }
        answer
    }

    fn call(&mut self, call: &Call) -> Answer<Returned> {
        if self.library == Library::RocmSmi {
            return self.call_rocm_smi(call);
        }
        if !call.function.contains("Clock") {
            // Slurm asks once, and keeps what it made of a failure until it is restarted.
            let mut ask = || self.ask(true, |client| client.relay(call));
            return ask().or_else(|_| ask());
        }
        // Or the next job inherits the clocks.
        if call.function.contains("Reset") {
            return self.insist(call);
        }
        if self.fallback.is_some() {
            return Err(NVML_ERROR_NOT_SUPPORTED);
        }
        self.ask(false, |client| client.relay(call))
    }

    /// That library aborts on a file that it does not understand, each time that it reads it. This is no
    /// strike, or the clocks of one GPU would cost Slurm the names of the others.
    fn call_rocm_smi(&mut self, call: &Call) -> Answer<Returned> {
        if call.function == "rsmi_dev_perf_level_set" {
            return self.insist(call);
        }
        let answer = self.ask(false, |client| client.relay(call));
        if answer == Err(NVML_ERROR_UNKNOWN) {
            self.driver.rearm();
        }
        answer
    }

    /// Asks the driver itself, whatever it has done before, and once more unless it hangs.
    fn insist(&mut self, call: &Call) -> Answer<Returned> {
        self.fallback = None;
        let mut ask = || {
            self.driver.rearm();
            self.ask(false, |client| client.relay(call))
        };
        ask().or_else(|code| if code == NVML_ERROR_TIMEOUT { Err(code) } else { ask() })
    }

    fn ask<T>(
        &mut self,
        may_fall_back: bool,
        request: impl Fn(&mut Client) -> Result<T, Error>,
    ) -> Answer<T> {
        let client = self.fallback.as_mut().unwrap_or(&mut self.driver);
        let outcome = request(client);
        self.sessions.extend(client.last_session().filter(|last| !self.sessions.contains(last)));
        let problem = match outcome {
            Ok(answer) => return Ok(answer),
            Err(error) if self.fallback.is_some() => return Err(code_of(&error.problem())),
            Err(error) => error.problem(),
        };
        self.failed_in.clone_from(&problem.call);
        if may_fall_back && matches!(problem.kind, ProblemKind::NoLibrary | ProblemKind::Crash) {
            self.fallback = self.open_fallback();
        }
        if self.last_noted.replace(problem.kind) != Some(problem.kind) {
            let then =
                if self.fallback.is_some() { "; discovery falls back to procfs" } else { "" };
            self.notes.push(format!("{problem}{then}"));
        }
        if self.fallback.is_some() { self.ask(false, request) } else { Err(code_of(&problem)) }
    }

    /// Slurm reads an unknown MIG mode as off, and would then hand out a GPU that is in slices.
    fn open_fallback(&self) -> Option<Client> {
        let mut always_on = self.driver.settings().for_fallback()?;
        (always_on.disable, always_on.run_dir) = (false, "/dev/null".into());
        let mut client = Client::unlisted(always_on);
        let gpus = client.sample().ok()?.gpus;
        (!gpus.is_empty() && gpus.iter().all(|gpu| gpu.mig.is_some())).then_some(client)
    }
}
