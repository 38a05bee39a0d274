//! The client's log, sent to syslog.

use std::sync::atomic::{AtomicBool, Ordering};

use gpu_sampler_protocol::{limits, text};
use log::{Level, LevelFilter, Log, Metadata, Record};

struct Syslog {
    /// The state that an agent begins in is news only if it is bad.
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
        let severity = match record.level() {
            Level::Error => libc::LOG_ERR,
            Level::Warn => libc::LOG_WARNING,
            _ => libc::LOG_INFO,
        };
        if self.has_begun.swap(true, Ordering::Relaxed) || severity != libc::LOG_INFO {
            let line = text::printable(record.args().to_string().as_bytes(), limits::TEXT_BYTES);
            gpu_sampler_os::syslog::send(severity, &line);
        }
    }

    fn flush(&self) {}
}
