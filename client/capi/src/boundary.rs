//! Turns failures and panics into a code and a message.

use std::cell::Cell;
use std::ffi::c_char;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::{fmt, io};

const MESSAGE_BYTES: usize = 1024;

/// What a call returns. After a failure, `gpu_sampler_last_error` says more.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(clippy::enum_variant_names, reason = "C has one namespace")]
pub enum Code {
    /// The call did its work.
    GpuSamplerOk = 0,
    /// A NULL pointer, or an index, size or pid that cannot be right.
    GpuSamplerBadArgument = 1,
    /// An option or environment variable cannot be used.
    GpuSamplerBadSetting = 2,
    /// There is no such process, cgroup, fault or fallback.
    GpuSamplerNotFound = 3,
    /// The system refused a thread or a file.
    GpuSamplerSystemError = 4,
    /// The log callback is still running.
    GpuSamplerBusy = 5,
    /// A bug in this library.
    GpuSamplerInternalError = 6,
}

pub struct Failure(Code, String);

impl Failure {
    pub fn new(code: Code, why: impl fmt::Display) -> Self {
        Self(code, why.to_string())
    }

    pub fn argument(why: impl fmt::Display) -> Self {
        Self::new(Code::GpuSamplerBadArgument, why)
    }

    pub fn setting(why: impl fmt::Display) -> Self {
        Self::new(Code::GpuSamplerBadSetting, why)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                Self::new(Code::GpuSamplerNotFound, error)
            }
            _ => Self::new(Code::GpuSamplerSystemError, error),
        }
    }
}

thread_local! {
    // An array needs no destructor, so it works in a host's `atexit` handlers too.
    static MESSAGE: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

pub fn last_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast_const().cast())
}

/// Runs the body of an exported function.
pub fn guard(body: impl FnOnce() -> Result<(), Failure>) -> Code {
    static QUIET: Once = Once::new();
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        // The default hook prints to stderr, which may be a job's. It belongs to this library's
        // own copy of std, so the host's is untouched.
        QUIET.call_once(|| panic::set_hook(Box::new(|bug| log::error!("internal error: {bug}"))));
        body()
    }));
    let Failure(code, why) = match outcome {
        Ok(Ok(())) => return Code::GpuSamplerOk,
        Ok(Err(failure)) => failure,
        Err(_) => Failure::new(Code::GpuSamplerInternalError, "internal error; the log has more"),
    };
    let mut message = [0; MESSAGE_BYTES];
    let whole = why.char_indices().take_while(|(at, c)| at + c.len_utf8() < MESSAGE_BYTES);
    let length = whole.map(|(_, c)| c.len_utf8()).sum();
    message.iter_mut().zip(why.bytes().take(length)).for_each(|(to, from)| *to = from);
    MESSAGE.set(message);
    code
}

#[cfg(test)]
mod tests {
    use std::{env, process::Command};

    use super::*;

    /// Runs itself again, because the hook is the whole process's and stderr must be a real one.
    #[test]
    fn a_panic_becomes_a_code_and_prints_nothing() {
        if env::var_os("PANIC_NOW").is_some() {
            assert_eq!(guard(|| panic!("a bug")), Code::GpuSamplerInternalError);
            assert!(MESSAGE.get().starts_with(b"internal error"));
            return;
        }
        let mut again = Command::new(env::current_exe().unwrap());
        let ran = again.args(["a_panic_becomes", "--nocapture"]).env("PANIC_NOW", "1").output();
        let ran = ran.unwrap();
        assert!(String::from_utf8_lossy(&ran.stdout).contains("ok. 1 passed"), "{ran:?}");
        assert_eq!(String::from_utf8_lossy(&ran.stderr), "");
    }
}
