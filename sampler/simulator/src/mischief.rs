//! What a bad driver does to the process that loaded it.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::io::{Read, Write, stderr, stdout};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use crate::scenario::Action;

/// Descriptors that "every descriptor" covers.
const DESCRIPTORS: std::ops::Range<i32> = 0..1024;

/// Does the damage. Actions on a call's answer are left to that call.
pub fn perform(action: &Action, call: &str) {
    if !matches!(action, Action::DelayMs(_) | Action::DelayUs(_)) {
        let _ = writeln!(stderr(), "simulated driver: {action:?} in {call}");
    }
    match *action {
        Action::DelayMs(time) => thread::sleep(Duration::from_millis(time)),
        Action::DelayUs(time) => thread::sleep(Duration::from_micros(time)),
        Action::LeakMemory(bytes) => std::mem::forget(black_box(vec![1_u8; bytes])),
        Action::LeakDescriptors(count) => {
            (0..count).flat_map(|_| fs::File::open("/dev/null")).for_each(std::mem::forget);
        }
        Action::Flood(bytes) => {
            let line = "simulated flood \x1b[2J\n".repeat(200);
            for _ in 0..bytes.div_ceil(line.len()) {
                let _ = (stdout().write_all(line.as_bytes()), stderr().write_all(line.as_bytes()));
            }
        }
        Action::BlockOn(ref file) => drop(fs::File::open(file).and_then(|mut f| f.read(&mut [0]))),
        Action::Abort => std::process::abort(),
        Action::OverflowStack => drop(black_box(descend(0))),
        Action::Spin => loop {
            thread::yield_now();
        },
        // SAFETY: none. Breaking this process is the purpose, and the scenario asked for it.
        _ => unsafe { damage(action) },
    }
}

/// Sleeps under a lock that all users of the `scenario` file share, like a real driver's lock.
pub fn take_turn(scenario: Option<&Path>, microseconds: u64) {
    // On its folder, since the file is replaced whenever the scenario changes.
    let lock = scenario.and_then(|file| fs::File::open(file.parent()?).ok());
    if let Some(lock) = &lock {
        // SAFETY: the descriptor is open.
        unsafe { libc::flock(lock.as_raw_fd(), libc::LOCK_EX) };
    }
    thread::sleep(Duration::from_micros(microseconds));
}

fn descend(depth: usize) -> Vec<u8> {
    let frame = black_box([depth as u8; 4096]);
    if black_box(true) { [descend(depth + 1), frame.to_vec()].concat() } else { Vec::new() }
}

unsafe fn damage(action: &Action) {
    // SAFETY: as at the call.
    unsafe {
        match *action {
            Action::Segfault => black_box(std::ptr::dangling_mut::<u64>()).write_volatile(0),
            Action::Exit => libc::exit(0),
            Action::CorruptHeap => {
                // What an overrun of the block before it does to a block's header.
                let block = black_box(libc::malloc(24)).cast::<u64>();
                block.sub(1).write_volatile(u64::MAX);
                libc::free(block.cast());
            }
            Action::Hang => {
                let mut all = std::mem::zeroed();
                libc::sigfillset(&mut all);
                libc::sigprocmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
                loop {
                    libc::pause();
                }
            }
            Action::Stop => _ = libc::raise(libc::SIGSTOP),
            Action::CloseDescriptors => DESCRIPTORS.for_each(|fd| _ = libc::close(fd)),
            Action::ScribbleDescriptors => {
                DESCRIPTORS.for_each(|fd| _ = libc::write(fd, [0xee_u8; 64].as_ptr().cast(), 64));
            }
            Action::Fork if libc::fork() == 0 => {
                libc::setsid();
                loop {
                    libc::pause();
                }
            }
            Action::SignalGroup(signal) => _ = libc::kill(0, signal),
            Action::SignalParent(signal) => _ = libc::kill(libc::getppid(), signal),
            _ => {}
        }
    }
}
