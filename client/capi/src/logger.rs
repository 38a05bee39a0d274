//! Passes the client's log to the host's callback.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::sync::{RwLock, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::boundary::{Code, Failure};
use crate::values::c_string;

const CALLBACK_WAIT: Duration = Duration::from_secs(1);

/// Takes one line of the log, which lives until it returns. `priority` is syslog's: `LOG_ERR`,
/// `LOG_WARNING`, `LOG_INFO` or `LOG_DEBUG`. It may run on any thread, and on several at once.
pub type LogCallback =
    Option<unsafe extern "C" fn(context: *mut c_void, priority: c_int, message: *const c_char)>;

struct Sink(LogCallback, *mut c_void);

// SAFETY: the host has promised that its callback and context work on any thread.
unsafe impl Send for Sink {}
// SAFETY: and on several at once.
unsafe impl Sync for Sink {}

/// Read-locked while the callback runs, so that a replaced callback can be unloaded.
struct Logger(RwLock<Sink>);

static LOGGER: Logger = Logger(RwLock::new(Sink(None, std::ptr::null_mut())));

/// # Safety
/// `callback` can be called with `context` on any thread, until it is replaced.
pub unsafe fn replace(callback: LogCallback, context: *mut c_void) -> Result<(), Failure> {
    if log::set_logger(&LOGGER).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
    let began = Instant::now();
    // std has no lock with a deadline.
    let mut sink = loop {
        match LOGGER.0.try_write() {
            Ok(sink) => break sink,
            Err(TryLockError::Poisoned(sink)) => break sink.into_inner(),
            Err(_) if began.elapsed() < CALLBACK_WAIT => thread::sleep(Duration::from_millis(1)),
            Err(_) => {
                let why = "the log callback has not returned, so it stays in place";
                return Err(Failure::new(Code::GpuSamplerBusy, why));
            }
        }
    };
    *sink = Sink(callback, context);
    Ok(())
}

impl Log for Logger {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let priority = match record.level() {
            Level::Error => libc::LOG_ERR,
            Level::Warn => libc::LOG_WARNING,
            Level::Info => libc::LOG_INFO,
            Level::Debug | Level::Trace => libc::LOG_DEBUG,
        };
        let message = c_string(&record.args().to_string().replace('\n', " "));
        if let Ok(Sink(Some(callback), context)) = self.0.read().as_deref() {
            // SAFETY: promised to `replace`, and the lock keeps the callback from being replaced.
            unsafe { callback(*context, priority, message.as_ptr()) }
        }
    }

    fn flush(&self) {}
}
