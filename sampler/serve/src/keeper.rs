//! The keeper never runs vendor code, so it can be trusted to end the worker and to say how it died.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use gpu_sampler_os::procfs;
use gpu_sampler_protocol::message::{Ending, Report, STILL_WORKING};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use signal_hook::consts::{SIGCHLD, SIGTERM};

use super::output::Output;
use super::worker::STOPPED;
use crate::backend::activity::Activity;

/// How long a worker gets to finish its call and shut the driver down.
const GRACE: Duration = Duration::from_millis(400);
/// How long SIGKILL gets before the worker is reported as unkillable.
const KILL_WAIT: Duration = Duration::from_millis(200);
const PEEK: WaitIdOptions =
    WaitIdOptions::EXITED.union(WaitIdOptions::NOHANG).union(WaitIdOptions::NOWAIT);

struct Keeper<'a> {
    worker: Pid,
    host: Option<Pid>,
    lifeline: &'a UnixStream,
    output: Output,
    /// Readable after SIGCHLD or SIGTERM.
    signals: UnixStream,
    terminated: Arc<AtomicBool>,
}

/// Watches the worker until it and everything that it started are gone.
pub fn keep(
    worker: Pid,
    lifeline: &UnixStream,
    stop_switch: PipeWriter,
    output: PipeReader,
    activity: &Activity,
) -> io::Result<()> {
    let mut keeper = Keeper::new(worker, lifeline, output)?;
    let died = keeper.watch(activity);
    // Taken now, because a call that is merely slow may still return during the grace.
    let (doing, in_health_query) = (activity.read(), activity.is_in_health_query());
    drop(stop_switch);
    // A stopped worker can still shut the driver down in good order.
    let _ = process::kill_process(worker, Signal::CONT);

    let ending = died.or_else(|| keeper.wait(GRACE));
    keeper.kill();
    let ending = ending
        .unwrap_or_else(|| keeper.wait(KILL_WAIT).map_or(Ending::Unkillable, |_| Ending::Killed));
    keeper.output.drain();
    super::send(
        lifeline,
        &Report { ending, output: keeper.output.line(), ..doing },
        in_health_query,
    );
    reap_all();
    Ok(())
}

impl<'a> Keeper<'a> {
    fn new(worker: Pid, lifeline: &'a UnixStream, output: PipeReader) -> io::Result<Self> {
        let (signals, wake) = UnixStream::pair()?;
        signals.set_nonblocking(true)?;
        let terminated = Arc::default();
        signal_hook::flag::register(SIGTERM, Arc::clone(&terminated))?;
        signal_hook::low_level::pipe::register(SIGTERM, wake.try_clone()?)?;
        signal_hook::low_level::pipe::register(SIGCHLD, wake)?;
        // A forked copy of the host can hold the lifeline open after the host has died. This
        // signal also comes when only the spawning thread ends, so it is just a cue to look.
        let host = process::getppid();
        process::set_parent_process_death_signal(Some(Signal::CHILD))?;
        Ok(Self { worker, host, lifeline, output: Output::new(output)?, signals, terminated })
    }

    /// Sleeps until the worker has died, or is no longer wanted.
    fn watch(&mut self, activity: &Activity) -> Option<Ending> {
        let mut hung_up = false;
        loop {
            let unwanted = hung_up
                || self.terminated.load(Ordering::Relaxed)
                || process::getppid() != self.host;
            match self.ending() {
                None if !unwanted => hung_up = self.sleep(None) && !self.reassure(activity),
                ending => return ending,
            }
        }
    }

    /// Answers a client whose deadline has passed. False if it has hung up, or the worker hangs.
    fn reassure(&mut self, activity: &Activity) -> bool {
        let mut milliseconds = [0; 4];
        self.lifeline.read(&mut milliseconds).is_ok_and(|count| count == milliseconds.len())
            && activity
                .has_progressed(Duration::from_millis(u32::from_le_bytes(milliseconds).into()))
            && self.lifeline.write_all(&STILL_WORKING).is_ok()
    }

    fn wait(&mut self, limit: Duration) -> Option<Ending> {
        let deadline = Instant::now() + limit;
        loop {
            let (ending, left) =
                (self.ending(), deadline.saturating_duration_since(Instant::now()));
            if ending.is_some() || left.is_zero() {
                return ending;
            }
            self.sleep(Some(left));
        }
    }

    /// Waits for a signal or for output. With no limit, also tells whether the client has spoken or hung up.
    fn sleep(&mut self, limit: Option<Duration>) -> bool {
        let lifeline = limit.is_none().then(|| self.lifeline.as_fd());
        let watched =
            [lifeline, Some(self.signals.as_fd()), self.output.pipe.as_ref().map(AsFd::as_fd)];
        let mut watched: Vec<_> = watched
            .into_iter()
            .flatten()
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let _ = poll(&mut watched, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref());
        let has_spoken = lifeline.is_some() && !watched[0].revents().is_empty();
        let _ = (&self.signals).read(&mut [0; 64]);
        self.output.drain();
        has_spoken
    }

    /// Leaves the worker unreaped, so that its pid and group cannot be recycled yet.
    fn ending(&self) -> Option<Ending> {
        let status = process::waitid(WaitId::Pid(self.worker), PEEK).ok()??;
        match status.exit_status() {
            Some(STOPPED) => Some(Ending::Stopped),
            Some(status) => Some(Ending::Exited(status)),
            None => status.terminating_signal().map(Ending::Signalled),
        }
    }

    fn kill(&self) {
        let _ = process::kill_process_group(self.worker, Signal::KILL);
        let _ = process::kill_process(self.worker, Signal::KILL);
    }
}

/// Kills and reaps whatever the driver forked, all of which falls to us as subreaper. Blocks for
/// as long as any of it cannot die, so that a living keeper stands for a stuck worker.
fn reap_all() {
    let mut options = WaitOptions::empty();
    loop {
        match process::wait(options) {
            Ok(Some(_)) | Err(Errno::INTR) => options = WaitOptions::NOHANG,
            Ok(None) => {
                children().for_each(|child| _ = process::kill_process(child, Signal::KILL));
                options = WaitOptions::empty();
            }
            Err(_) => return,
        }
    }
}

/// Our children. Their pids stay theirs until we reap them.
fn children() -> impl Iterator<Item = Pid> {
    let is_child = |pid: &Pid| process::waitid(WaitId::Pid(*pid), PEEK).is_ok();
    procfs::pids().filter_map(|pid| Pid::from_raw(pid as i32)).filter(is_child)
}
