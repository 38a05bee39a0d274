//! One caller's connection, on a thread of its own, so that a peer can hold up nobody else.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use gpu_sampler_os::procfs;
use gpu_sampler_protocol::agent::{Reply, Request};

use super::caller::Caller;
use super::events::{Event, Order};
use super::planner::Patience;
use super::threads::spawn;
use super::wire;
use crate::running::Identity;
use crate::slurm::namespaces::PidNamespace;

const MOST_CONNECTIONS: usize = 4096;
/// How long a peer may take to say who it is, or to read a reply.
const PEER_WAIT: Duration = Duration::from_secs(10);
/// A caller that is no step loses its connection, and its hold on the driver, after this silence.
const ABANDONED: Duration = Duration::from_secs(65);
/// Slurm polls as a step starts and as it ends. Neither waits unless the step is this old.
const YOUNG: Duration = Duration::from_millis(900);

/// Never returns.
pub fn accept_all(listener: &UnixListener, events: &Sender<Event>) {
    let open = Arc::new(());
    for socket in listener.incoming() {
        let Ok(socket) = socket else {
            // Out of descriptors, until a connection ends.
            thread::sleep(Duration::from_millis(100));
            continue;
        };
        if Arc::strong_count(&open) <= MOST_CONNECTIONS {
            let (events, counted) = (events.clone(), open.clone());
            let _ = spawn(move || {
                let _ = serve(socket, &events);
                drop(counted);
            });
        }
    }
}

/// Returns when the connection ends, for whatever reason.
pub fn serve(mut socket: UnixStream, events: &Sender<Event>) -> io::Result<()> {
    let identity = Identity::of_peer(&socket).ok_or(io::ErrorKind::PermissionDenied)?;
    socket.set_read_timeout(Some(PEER_WAIT))?;
    socket.set_write_timeout(Some(PEER_WAIT))?;
    let (answer, answers) = crossbeam_channel::bounded(1);
    let ask = |event| {
        events.send(event).map_err(io::Error::other)?;
        answers.recv().map_err(io::Error::other)
    };
    let variables = match wire::first_request(&mut socket)? {
        Request::Hello(variables) => variables,
        request @ (Request::Ping | Request::Rearm | Request::Jobs) => {
            ask(Event::Told(request, answer))?;
            return wire::reply(&mut socket, &[Reply::Done]);
        }
        _ => return Err(io::ErrorKind::InvalidData.into()),
    };
    let caller = Arc::new(Caller::new(identity, variables).ok_or(io::ErrorKind::InvalidData)?);
    if let Order::Refuse = ask(Event::Joined(caller.clone(), Some(answer)))? {
        return wire::reply(&mut socket, &[Reply::Refused]);
    }
    let outcome = answer_polls(&mut socket, &caller, ask);
    let _ = events.send(Event::Left(caller));
    outcome
}

fn answer_polls(
    socket: &mut UnixStream,
    caller: &Arc<Caller>,
    ask: impl Fn(Event) -> io::Result<Order>,
) -> io::Result<()> {
    let Identity { id, step } = &caller.identity;
    let namespace = PidNamespace::below_ours(id.pid);
    wire::reply(socket, &caller.welcome())?;
    socket.set_read_timeout(step.is_none().then_some(ABANDONED))?;
    while let Request::Poll { meters, library } = wire::read(socket)? {
        let patience = match step {
            Some(_) if procfs::age(id.started) < YOUNG => Patience::None,
            Some(_) => Patience::Brief,
            None => Patience::Full,
        };
        let Order::Answer(mut reply) =
            ask(Event::Polled { caller: caller.clone(), meters, library, patience })?
        else {
            break;
        };
        if let (Reply::Snapshot(snapshot), Some(namespace)) = (&mut reply, &namespace) {
            namespace.translate(snapshot);
        }
        wire::reply(socket, &[reply])?;
    }
    Ok(())
}
