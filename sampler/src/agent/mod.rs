//! The agent: one host of the client that samples for all of a node's steps, outside every job.
//!
//! [`planner`] decides, and [`main_loop`] carries that out. All that can block has a
//! thread of its own: the driver ([`sampling`]), files ([`accounts`]) and each peer ([`connection`]).
//! [`supervisor`] ends an agent that is stuck or out of date.

mod accounts;
mod caller;
mod claim;
mod connection;
mod events;
mod figures;
pub mod guard;
pub mod hook;
mod main_loop;
mod planner;
pub mod relay;
mod return_code;
mod sampling;
mod since_poll;
mod supervisor;
mod suspects;
mod syslog;
mod threads;
mod view;
pub mod wire;

use std::io;
use std::path::Path;

use crossbeam_channel::{Receiver, Sender};
use gpu_sampler_client::Settings;
use gpu_sampler_os::run_dir::RunDir;
use gpu_sampler_protocol::agent::Request;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::running::{Files, Identity};
use crate::{detach, os};
use accounts::{Accounts, OfNode};
use events::Event;
pub use main_loop::Departure;
use main_loop::{Agent, Lifetime};
use sampling::Sampling;
use supervisor::Supervisor;
use suspects::Suspects;
use threads::spawn;

/// Runs the node's agent.
pub fn run(settings: &Settings, on_demand: bool) -> io::Result<Departure> {
    let (sender, events) = prepare()?;
    let folder = RunDir::claim(&settings.run_dir)?;
    let lock = claim::take_lock(&folder, !on_demand)?;
    let listener = claim::listen(&folder)?;
    if on_demand {
        detach::give_up_start_lock();
    }
    let program = settings.binary.clone().filter(|_| on_demand);
    let supervisor = Supervisor::new(settings.run_dir.clone(), &lock, program)?;
    let suspects = Suspects::read(&settings.run_dir);
    let sampling = Sampling::start(sender.clone(), suspects.gpus.clone())?;
    let node = OfNode {
        files: Files::new(&settings.run_dir),
        suspects,
        heartbeat: supervisor.heartbeat(),
    };
    let accounts = Accounts::start(Some(node), sender.clone())?;
    let main_thread = sender.clone();
    spawn(move || {
        supervisor.run();
        let _ = main_thread.send(Event::Outdated);
    })?;
    spawn(move || connection::accept_all(&listener, &sender))?;

    let lifetime = if on_demand { Lifetime::OnDemand } else { Lifetime::Foreground };
    let departure = Agent::new(lifetime, sampling, accounts).run(&events);
    claim::stop_listening(&folder, &lock)?;
    Ok(departure)
}

/// `gpu-sampler private-agent`, for a caller that may not share the node's.
pub fn run_private() -> ! {
    let socket = detach::connection("private-agent");
    if Identity::of_peer(&socket).is_some_and(|caller| caller.step.is_some()) {
        detach::leave_job();
    }
    detach::fork();
    let run = || -> io::Result<Departure> {
        let (sender, events) = prepare()?;
        let sampling = Sampling::start(sender.clone(), Vec::new())?;
        let accounts = Accounts::start(None, sender.clone())?;
        spawn(move || connection::serve(socket, &sender).unwrap_or(()))?;
        Ok(Agent::new(Lifetime::Private, sampling, accounts).run(&events))
    };
    os::leave(run().is_err().into())
}

/// Has the node's agent, if there is one, forget its strikes and sample now.
pub fn rearm(run_dir: &Path) {
    let _ = RunDir::open(run_dir)
        .and_then(|folder| claim::tell(&folder, &Request::Rearm, claim::PATIENCE));
}

/// Whether the node has an agent that answers.
pub fn is_running(run_dir: &Path) -> bool {
    RunDir::open(run_dir)
        .and_then(|folder| claim::tell(&folder, &Request::Ping, claim::PATIENCE))
        .is_ok()
}

fn prepare() -> io::Result<(Sender<Event>, Receiver<Event>)> {
    os::use_one_heap();
    syslog::install();
    // An agent that has lost a thread would answer, and never sample. Its successor will.
    std::panic::set_hook(Box::new(|panic| {
        log::error!("the agent has a bug: {panic}");
        os::leave(1)
    }));
    let (sender, events) = crossbeam_channel::unbounded();
    let (mut signals, stop) = (Signals::new([SIGTERM, SIGINT])?, sender.clone());
    spawn(move || signals.forever().for_each(|_| _ = stop.send(Event::Stop)))?;
    Ok((sender, events))
}
