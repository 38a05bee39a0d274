//! The client's log, sent to syslog. The host's stderr may be the job's, and libc's `syslog`
//! can block.

use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering};

use gpu_sampler_protocol::{limits, text};
use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::{host, tasks};

struct Syslog {
    /// The state that a process begins in is news only if it is bad. Every healthy step would log
    /// a line otherwise.
    has_begun: AtomicBool,
}

pub fn install() {
    static SYSLOG: Syslog = Syslog { has_begun: AtomicBool::new(false) };
    let _ = log::set_logger(&SYSLOG);
    log::set_max_level(LevelFilter::Info);
}

impl Log for Syslog {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        // The client would report Slurm's sweep of the step as a fault.
        if record.target() == "gpu_sampler" && tasks::have_ended() {
            return;
        }
        let severity = match record.level() {
            Level::Error => libc::LOG_ERR,
            Level::Warn => libc::LOG_WARNING,
            _ => libc::LOG_INFO,
        };
        if !self.has_begun.swap(true, Ordering::Relaxed) && severity == libc::LOG_INFO {
            return;
        }
        let step =
            host::step().map(|(job, step)| format!("job {job} step {step}: ")).unwrap_or_default();
        let message =
            text::printable(format!("{step}{}", record.args()).as_bytes(), limits::TEXT_BYTES);
        let line = format!(
            "<{}>gpu-sampler[{}]: {message}",
            libc::LOG_DAEMON | severity,
            std::process::id()
        );
        if let Ok(socket) = UnixDatagram::unbound()
            && socket.set_nonblocking(true).is_ok()
        {
            let _ = socket.send_to(line.as_bytes(), "/dev/log");
        }
    }

    fn flush(&self) {}
}
