//! What C daemons do that a library inside them has to live with.
#![allow(unsafe_code)]

use std::time::Duration;
use std::{fs, mem, ptr, thread};

use libc::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::{Value, json};

/// SIGPIPE is fatal, and core files are allowed.
pub fn behave_like_c() {
    // SAFETY: a default action is restored.
    unsafe { signal(SIGPIPE, SIG_DFL) };
    limit(Resource::Core, None);
}

/// `None` lifts the soft limit to the hard one.
fn limit(resource: Resource, soft: Option<u64>) {
    let maximum = getrlimit(resource).maximum;
    setrlimit(resource, Rlimit { current: soft.or(maximum), maximum }).unwrap();
}

/// Has the kernel answer these calls as one that lacks them would, in children too.
fn lack(calls: &[c_long]) {
    let (rules, machine) =
        (calls.iter().map(|call| (*call, vec![])).collect(), std::env::consts::ARCH.try_into());
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(ENOSYS as u32),
        machine.unwrap(),
    );
    seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

fn repeat(work: impl Fn() + Send + 'static) {
    let (running, is_running) = std::sync::mpsc::channel();
    thread::spawn(move || {
        let _ = running.send(());
        loop {
            work();
            thread::sleep(Duration::from_micros(500));
        }
    });
    // glibc opens a file as it gives a new thread its heap, which an audit must not count.
    is_running.recv().unwrap();
}

pub fn in_forked_copy(work: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: glibc keeps its allocator usable in the child, which leaves by `_exit`.
    unsafe {
        match fork() {
            0 => _exit(if work() { 0 } else { 1 }),
            child => waitpid(child, &mut status, 0),
        };
    }
    status == 0
}

extern "C" fn do_nothing(_: c_int) {}

pub fn adopt(habit: &str, number: i32) -> Value {
    // SAFETY: plain system calls on this process and its own children, with valid arguments.
    unsafe {
        match habit {
            "threads" => (0..8).for_each(|_| repeat(|| drop(vec![0_u8; 100_000]))),
            "forks" => repeat(|| {
                in_forked_copy(|| usleep(2000) == 0);
            }),
            "reaps" => repeat(|| _ = wait(ptr::null_mut())),
            "ignores-sigchld" => _ = signal(SIGCHLD, SIG_IGN),
            "blocks-signals" => {
                let mut all = mem::zeroed();
                sigfillset(&mut all);
                pthread_sigmask(SIG_BLOCK, &all, ptr::null_mut());
                [SIGTERM, SIGABRT, SIGSEGV]
                    .into_iter()
                    .for_each(|number| _ = signal(number, SIG_IGN));
            }
            "is-interrupted" => {
                signal(SIGUSR1, do_nothing as *const () as sighandler_t);
                let main = pthread_self();
                repeat(move || _ = pthread_kill(main, SIGUSR1));
            }
            "closes-stdio" => (0..3).for_each(|descriptor| _ = close(descriptor)),
            "writes-to-stdio" => {
                return json!(
                    (0..3).any(
                        |fd| write(fd, b"x".as_ptr().cast(), 1) == 1 || fcntl(fd, F_GETFD) >= 0
                    )
                );
            }
            "opens-many" => {
                limit(Resource::Nofile, None);
                (0..1100).for_each(|_| assert!(open(c"/dev/null".as_ptr(), O_RDONLY) >= 0));
            }
            "old-kernel" => lack(&[SYS_pidfd_open, SYS_pidfd_send_signal, SYS_close_range]),
            "no-seccomp" => lack(&[SYS_seccomp]),
            "limit-descriptors" => limit(Resource::Nofile, Some(number as u64)),
            "limit-processes" => {
                limit(Resource::Nproc, Some(0));
                // The limit does not bind root.
                setresuid(65534, 65534, 0);
            }
            "lift-limits" => {
                setresuid(0, 0, 0);
                [Resource::Nofile, Resource::Nproc]
                    .into_iter()
                    .for_each(|resource| limit(resource, None));
            }
            // A copy that holds all our descriptors, as a task does between fork and exec.
            "fork-and-linger" => return json!(linger()),
            "recycle" => {
                kill(number, SIGKILL);
                // The worker too: its session holds the keeper's pid.
                while wait(ptr::null_mut()) > 0 {}
                // Pids take far longer than one clock tick to come round by themselves.
                thread::sleep(Duration::from_millis(20));
                fs::write("/proc/sys/kernel/ns_last_pid", (number - 1).to_string()).unwrap();
                return json!(linger());
            }
            "is-my-living-child" => {
                // A signal shows as pending at once, and kills a little later.
                let status = gpu_sampler_os::procfs::ProcessStatus::of(number as u32);
                let is_spared = status.is_some_and(|status| !status.has_signal("ShdPnd", SIGKILL));
                return json!(is_spared && waitpid(number, ptr::null_mut(), WNOHANG) == 0);
            }
            _ => panic!("no command {habit}"),
        }
    }
    Value::Null
}

fn linger() -> pid_t {
    // SAFETY: the child only sleeps and exits.
    unsafe {
        match fork() {
            0 => _exit(sleep(120) as c_int),
            child => child,
        }
    }
}
