//! A step's record, which `gpu-sampler record FOLDER RUN_DIR` writes once its descriptor 0
//! has ended. It is a process of its own, because a thread at a hung disk would keep the agent
//! from ever exiting.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use gpu_sampler_client::Settings;
use gpu_sampler_client::internals::Entry;
use gpu_sampler_node::syslog;
use gpu_sampler_protocol::text;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};
use rustix::process::{self, Resource, Rlimit};
use serde_json::json;

use crate::draft::draft;
use crate::gate::Gate;
use crate::json;
use crate::os::{self, Side};
use crate::site::Site;

/// More than a socket takes in one message.
const MESSAGE_BYTES: usize = 1 << 20;
/// A step does not know its owner, so its record is then root's alone.
const PRIVATE: &str = "GPU_SAMPLER_PRIVATE_RECORDS";
const MOST_AT_THE_DISK: usize = 8;
/// How long to queue behind recorders that the disk has not let go.
const QUEUE_WAIT: Duration = Duration::from_secs(60);

/// Hands the `last` entry of a step to a recorder, and does not wait for the disk.
pub fn write(last: &Entry, settings: &Settings, site: &Site, is_private: bool) {
    let start = |program: &Path| -> io::Result<()> {
        let kind = SocketType::SEQPACKET;
        let (ours, theirs) =
            net::socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
        net::send(&ours, &last.encode()?, SendFlags::DONTWAIT)?;
        let mut command = Command::new(program);
        command.arg0("gpu-sampler").arg("record").args(&site.report_dir).arg(&settings.run_dir);
        // It forks and exits at once.
        command
            .env_clear()
            .envs(is_private.then_some((PRIVATE, "1")))
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .map(drop)
    };
    // The running program is still there while a package manager has taken its file away.
    let running = Path::new("/proc/self/exe");
    if let Err(error) =
        start(settings.binary.as_deref().unwrap_or(running)).or_else(|_| start(running))
    {
        let (job, step) = last.step.as_ref().and_then(|step| step.ids.clone()).unwrap_or_default();
        let line =
            format!("job {job} step {step}: no record, since the recorder cannot start: {error}");
        syslog::send(libc::LOG_ERR, &line);
    }
}

pub fn main() -> ExitCode {
    let arguments: Vec<PathBuf> = env::args_os().skip(2).map(PathBuf::from).collect();
    let ([folder, run_dir], true) = (&arguments[..], os::is_socket(io::stdin())) else {
        os::refuse("`record` is started by the agent. To account for a command, use `run`");
    };
    // Or Slurm would kill it with the step, and wait for it while the disk hangs.
    os::reset_signals();
    os::close_inherited_descriptors();
    if let Ok(Side::Parent(_)) = os::fork() {
        return ExitCode::SUCCESS;
    }
    let _ = (process::setsid(), process::chdir("/"));
    let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    process::umask(rustix::fs::Mode::from_raw_mode(if env::var_os(PRIVATE).is_some() {
        0o077
    } else {
        0o022
    }));

    let Some(Entry { status, step: Some(mut step), .. }) = last_entry() else {
        return ExitCode::FAILURE;
    };
    step.update();
    let node = text::printable(rustix::system::uname().nodename().to_bytes(), 64).replace('/', "_");
    let (job_id, step_id) = step.ids.unzip();
    let place = json!({
        "exit_code": null,
        "signal": null,
        "job_id": job_id,
        "step_id": step_id,
        "node": node,
        "time": json::timestamp(SystemTime::now()),
    });
    step.totals.source = status.source;
    let record = json::joined([json::totals(&step.totals, &status), place]);

    let [job_id, step_id] = [job_id, step_id].map(|id| id.unwrap_or_else(|| "unknown".into()));
    let gate = Gate::open(run_dir, "recorders.lock");
    let written = queue(&gate).and_then(|()| {
        persist(folder, &format!("{job_id}.{step_id}.{node}"), &format!("{record:#}\n"))
    });
    if let Err(error) = written {
        os::syslog(&format!(
            "job {job_id} step {step_id}: cannot write a record in {folder:?}: {error}. It is: {record}"
        ));
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn last_entry() -> Option<Entry> {
    let mut socket = File::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
    let (mut message, mut last) = (vec![0; MESSAGE_BYTES], None);
    loop {
        match socket.read(&mut message) {
            Ok(length @ 1..) => last = Entry::decode(&message[..length]).or(last),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            _ => return last,
        }
    }
}

/// Keeps a hung disk from collecting one process for each step.
fn queue(gate: &Gate) -> io::Result<()> {
    let began = Instant::now();
    while !gate.try_enter(MOST_AT_THE_DISK, |_| true) {
        if began.elapsed() > QUEUE_WAIT {
            return Err(io::Error::other("earlier records are still waiting for the disk"));
        }
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// A requeued job has its old id, so a name that is taken gets a number.
fn persist(folder: &Path, stem: &str, text: &str) -> io::Result<()> {
    let mut draft = draft(folder, text)?;
    let mut name = format!("{stem}.json");
    for number in 2.. {
        match draft.persist_noclobber(folder.join(name)) {
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => draft = taken.file,
            outcome => return outcome.map(drop).map_err(|failure| failure.error),
        }
        name = format!("{stem}.{number}.json");
    }
    Ok(())
}
