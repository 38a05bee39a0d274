//! Calls that are relayed one by one, through a sampler that lives only while they keep coming.
//! The off switch does not stop them: it must not take a node's GPUs away, nor leave clocks set.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use gpu_sampler_client::internals::{Settings, spawn_thread};
use gpu_sampler_client::{Client, Error, ProblemKind};
use gpu_sampler_nvml_abi::{NVML_ERROR_NOT_SUPPORTED, NVML_ERROR_UNKNOWN};
use gpu_sampler_protocol::relay::{Argument, Call, Returned};

use crate::{Answer, code_of, eviction, lock, tasks};

const IDLE_LIMIT: Duration = Duration::from_secs(1);

pub struct Errands(Mutex<Desk>);

struct Desk {
    driver: Client,
    fallback_settings: Option<Settings>,
    /// Set while discovery has fallen back to the kernel's files.
    fallback: Option<Client>,
    /// `None` when no thread is waiting to release the driver.
    last_used: Option<Instant>,
    last_complaint: Option<ProblemKind>,
    /// The GPU whose MIG mode was just asked in vain. Slurm reads that as off, and would hand out
    /// a GPU that is in slices. It asks for the minor number next, and leaves out a GPU without.
    unknown_mig: Option<Argument>,
    has_outlived_tasks: bool,
}

impl Errands {
    pub fn new(settings: &Settings) -> Self {
        let (driver, fallback_settings) = (settings.clone().into(), settings.for_fallback());
        Self(Mutex::new(Desk {
            driver,
            fallback_settings,
            fallback: None,
            last_used: None,
            last_complaint: None,
            unknown_mig: None,
            has_outlived_tasks: false,
        }))
    }

    pub fn start(&'static self) -> Answer<()> {
        self.with_desk(|desk| desk.ask(true, Client::start_driver))
    }

    pub fn relay(&'static self, call: &Call) -> Answer<Returned> {
        let is_about_clocks = call.function.contains("Clock");
        self.with_desk(|desk| {
            if is_about_clocks && desk.fallback.is_some() {
                return Err(NVML_ERROR_NOT_SUPPORTED);
            }
            // Or the next job inherits the clocks.
            if call.function.contains("Reset") {
                desk.driver.rearm();
            }
            let device = call.arguments.first();
            if call.function == "nvmlDeviceGetMinorNumber" && desk.unknown_mig.as_ref() == device {
                return Err(NVML_ERROR_UNKNOWN);
            }
            let mut ask = || desk.ask(!is_about_clocks, |client| client.relay(call));
            // Slurm asks once, and keeps what it made of a failure until it is restarted.
            let answer = ask().or_else(|code| if is_about_clocks { Err(code) } else { ask() });
            if call.function == "nvmlDeviceGetMigMode" {
                desk.unknown_mig = device.filter(|_| answer.is_err()).cloned();
            }
            answer
        })
    }

    pub fn release(&self) {
        lock(&self.0).release();
    }

    fn with_desk<T>(&'static self, work: impl FnOnce(&mut Desk) -> T) -> T {
        let mut desk = lock(&self.0);
        // Slurm kills a step's processes just before it resets the clocks. A sampler from before
        // may be dying unnoticed, and a call that is lost with it is never replayed.
        if !desk.has_outlived_tasks && tasks::have_ended() {
            desk.has_outlived_tasks = true;
            desk.release();
        }
        let outcome = work(&mut desk);
        if desk.last_used.replace(Instant::now()).is_none()
            && spawn_thread(|| self.release_when_idle()).is_err()
        {
            desk.last_used = None;
            desk.release();
        }
        outcome
    }

    fn release_when_idle(&self) {
        loop {
            let mut desk = lock(&self.0);
            let Some(left) = desk.last_used.and_then(|used| IDLE_LIMIT.checked_sub(used.elapsed()))
            else {
                desk.last_used = None;
                return desk.release();
            };
            drop(desk);
            std::thread::sleep(left);
        }
    }
}

impl Desk {
    fn ask<T>(
        &mut self,
        may_fall_back: bool,
        request: impl Fn(&mut Client) -> Result<T, Error>,
    ) -> Answer<T> {
        if let Some(fallback) = &mut self.fallback {
            return request(fallback).map_err(|error| code_of(&error.problem()));
        }
        let outcome = request(&mut self.driver);
        eviction::check(&self.driver);
        let problem = match outcome {
            Ok(answer) => return Ok(answer),
            Err(error) => error.problem(),
        };
        if may_fall_back && matches!(problem.kind, ProblemKind::NoLibrary | ProblemKind::Crash) {
            self.fallback = self.open_fallback();
        }
        if self.last_complaint.replace(problem.kind) != Some(problem.kind) {
            let then =
                if self.fallback.is_some() { "; discovery falls back to procfs" } else { "" };
            log::error!("{problem}{then}");
        }
        if self.fallback.is_some() { self.ask(false, request) } else { Err(code_of(&problem)) }
    }

    /// Slurm reads an unknown MIG mode as off, and would then hand out a GPU that is in slices.
    fn open_fallback(&self) -> Option<Client> {
        let settings = self.fallback_settings.clone()?;
        let always_on = Settings { disable: false, run_dir: "/dev/null".into(), ..settings };
        let mut client = Client::from(always_on);
        let gpus = client.sample().ok()?.gpus;
        (!gpus.is_empty() && gpus.iter().all(|gpu| gpu.mig.is_some())).then_some(client)
    }

    /// The next errand starts afresh: the driver may have been repaired by then.
    fn release(&mut self) {
        self.fallback = None;
        eviction::release(&mut self.driver);
        self.driver.rearm();
    }
}
