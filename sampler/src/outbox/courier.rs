//! `gpu-sampler deliver RUN_DIR STATE_DIR` empties the [outbox](super). It alone writes to the report folder.
//!
//! Each of its two stages is under a lock, and a courier that meets a lock leaves. So a disk that
//! hangs holds one process, and records still reach the state folder while the report folder hangs.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use gpu_sampler_os::run_dir::RunDir;
use gpu_sampler_os::whole_file::Readers;
use gpu_sampler_os::{settings_file, syslog};
use gpu_sampler_records::live::{self, Live};
use gpu_sampler_records::{Record, State, folder};
use rustix::fs::{FlockOperation, flock};

use super::{Contents, DAMAGED, MOST_WAITING, WaitingRecord};
use crate::slurm::cgroups;
use crate::{detach, outbox};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub fn main() -> ExitCode {
    let folders: Vec<PathBuf> = env::args_os().skip(2).map(PathBuf::from).collect();
    let [run_dir, state_dir] = &folders[..] else { return ExitCode::FAILURE };
    detach::forget_host();
    // The health check starts it in slurmd's cgroup.
    let _ = cgroups::leave_slurmd();
    detach::fork();
    let _ = rustix::thread::set_name(c"gpu-sampler");

    let keep = Stage { from: run_dir, lock: "keep.lock", run_dir };
    let send = Stage { from: state_dir, lock: "send.lock", run_dir };
    if keep.drain(|| keep_all(run_dir, state_dir)) {
        send.drain(|| pass_all_on(state_dir, |_, record| deliver(record)));
    }
    ExitCode::SUCCESS
}

struct Stage<'a> {
    from: &'a Path,
    /// It is in the run folder, so that a courier which meets it has touched no disk.
    lock: &'static str,
    run_dir: &'a Path,
}

impl Stage<'_> {
    /// Repeats `pass` until no record waits. Returns false if another courier is at work here.
    fn drain(&self, pass: impl Fn() -> io::Result<()>) -> bool {
        let mut pause = FIRST_PAUSE;
        loop {
            let lock = self.open_lock();
            if lock.iter().any(|it| flock(it, FlockOperation::NonBlockingLockExclusive).is_err()) {
                return false;
            }
            while let Err(error) = pass() {
                if pause == FIRST_PAUSE {
                    syslog::send(libc::LOG_ERR, &format!("records wait on this node: {error}"));
                }
                thread::sleep(pause);
                pause = LONGEST_PAUSE.min(2 * pause);
            }
            drop(lock);
            // Looking again without the lock finds a record whose own courier met that lock.
            if outbox::files(self.from).is_empty() {
                return true;
            }
        }
    }

    /// Without a run folder, the folder of waiting records serves. If that is missing too, none waits.
    fn open_lock(&self) -> io::Result<File> {
        let in_run_dir = RunDir::claim(self.run_dir).and_then(|it| it.file(self.lock, 0o600));
        in_run_dir.or_else(|_| File::open(outbox::within(self.from)))
    }
}

/// A record that the state folder does not take is delivered straight from the run folder.
fn keep_all(run_dir: &Path, state_dir: &Path) -> io::Result<()> {
    let is_one_folder = run_dir.canonicalize().ok() == state_dir.canonicalize().ok();
    let kept = outbox::files(state_dir).len();
    let mut room = if is_one_folder { 0 } else { MOST_WAITING.saturating_sub(kept) };
    pass_all_on(run_dir, |name, record| {
        if room == 0 || outbox::put(state_dir, name, record).is_err() {
            return deliver(record);
        }
        room -= 1;
        Ok(())
    })
}

/// One record that fails does not hold the others up.
fn pass_all_on(
    base: &Path,
    mut pass_on: impl FnMut(&str, &WaitingRecord) -> io::Result<()>,
) -> io::Result<()> {
    let mut outcome = Ok(());
    for (name, path) in outbox::files(base) {
        let done = match folder::read(&path, &mut Vec::new()) {
            Ok(record) => pass_on(&name, &record).and_then(|()| fs::remove_file(&path)),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                let aside = path.with_file_name(format!("{DAMAGED}{name}"));
                let line = format!("a waiting record is damaged, and kept as {aside:?}: {error}");
                fs::rename(&path, aside).map(|()| syslog::send(libc::LOG_ERR, &line))
            }
            Err(error) => Err(error),
        };
        outcome = outcome.and(done);
    }
    outcome
}

fn deliver(record: &WaitingRecord) -> io::Result<()> {
    write(record, &record.report_dir).or_else(|error| {
        // The folder's name may have been corrected since.
        match settings_file::read().0.get("GPU_SAMPLER_REPORT_DIR") {
            Some(current) if !record.report_dir.exists() => write(record, current.as_ref()),
            _ => Err(error),
        }
    })
}

fn write(waiting: &WaitingRecord, report_dir: &Path) -> io::Result<()> {
    let readers = Readers::of(waiting.only_reader, waiting.slurm_user);
    // The report folder itself is never made: it may be on a file system that is not mounted.
    let written = fs::metadata(report_dir).and_then(|_| match &waiting.contents {
        Contents::Job(record) => write_job(record, report_dir, readers),
        Contents::Live(live) => {
            write_live(live, &report_dir.join(live::FOLDER), waiting.only_reader, readers)
        }
        Contents::Step { stem, record } => {
            folder::add(report_dir, stem, &format!("{record:#}\n"), readers)
        }
    });
    written.map_err(|error| io::Error::other(format!("cannot write in {report_dir:?}: {error}")))
}

fn write_job(record: &Record, report_dir: &Path, readers: Readers) -> io::Result<()> {
    let place = folder::of_job(report_dir, record.job_id.parse().unwrap_or(0));
    let name = folder::name(record);
    // Records can overtake each other, and one from a job's middle must not replace its last.
    let has_ended = || {
        folder::read::<Record>(&place.join(&name), &mut Vec::new())
            .is_ok_and(|stored| stored.state == State::Ended)
    };
    if record.state == State::Running && has_ended() {
        return Ok(());
    }
    fs::create_dir_all(&place)?;
    folder::replace(&place.join(name), record, readers)
}

fn write_live(live: &Live, place: &Path, user: Option<u32>, readers: Readers) -> io::Result<()> {
    let path = place.join(live.name(user));
    if live.jobs.is_empty() {
        return if path.try_exists()? { fs::remove_file(path) } else { Ok(()) };
    }
    fs::create_dir_all(place)?;
    folder::replace(&path, live, readers)
}
