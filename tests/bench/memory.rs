//! What is held, and what happens, while nobody asks for a sample.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, thread, time::Duration};

use gpu_sampler_client::Monitor;
use gpu_sampler_tests::host::{Audit, Host};
use gpu_sampler_tests::{Node, PATIENCE, built};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::poll::slurmstepd;
use crate::table::{at_most, median_at_most};

struct Counting;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });
static SYSTEM_CALLS: AtomicU64 = AtomicU64::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The sum of these fields of a process's mappings in KiB, leaving out the simulated driver's.
pub fn kib(pid: u32, fields: &[&str]) -> u64 {
    let (mut sum, mut is_driver) = (0, false);
    for line in fs::read_to_string(format!("/proc/{pid}/smaps")).expect("this takes root").lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, kib, "kB"] if fields.contains(&name) && !is_driver => {
                sum += kib.parse::<u64>().unwrap()
            }
            [range, ..] if !range.ends_with(':') => is_driver = line.contains("simulator"),
            _ => {}
        }
    }
    sum
}

/// How often these processes' threads, other than this one, have been on a processor.
fn switches(pids: &[u32]) -> u64 {
    let threads =
        pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten());
    let others = threads.filter(|thread| thread.file_name() != *std::process::id().to_string());
    let statuses: String =
        others.flat_map(|thread| fs::read_to_string(thread.path().join("status"))).collect();
    statuses
        .lines()
        .filter_map(|line| line.split_once("ctxt_switches:")?.1.trim().parse::<u64>().ok())
        .sum()
}

pub fn all() {
    let node = crate::node(8, 8, "");
    let monitor =
        Monitor::start(node.builder().interval(Duration::from_secs(8)).build().unwrap()).unwrap();
    monitor.wait(0, PATIENCE);
    let sampler = node.processes();
    median_at_most(3072, "The sampler: resident in the larger process", || {
        let node = crate::node(8, 8, "");
        let mut client = node.builder().build().unwrap();
        client.sample().unwrap();
        node.processes().iter().map(|pid| kib(*pid, &["Rss:"])).max().unwrap()
    });
    // Pages that the two share with each other count once, as their proportional shares.
    let anonymous = |pid: &u32| {
        let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
        rollup.lines().find_map(|line| {
            line.strip_prefix("Pss_Anon:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok()
        })
    };
    at_most(
        1024,
        "The sampler: private to both together",
        sampler.iter().flat_map(anonymous).sum(),
        "KiB",
    );

    let everyone = [&sampler[..], &[std::process::id()]].concat();
    thread::sleep(Duration::from_millis(200));
    let before = switches(&everyone);
    thread::sleep(Duration::from_secs(4));
    at_most(0, "Wake-ups between samples, in 4 s", switches(&everyone) - before, "");

    reading(&monitor);
    proxy();
}

extern "C" fn count_system_call(_: i32) {
    SYSTEM_CALLS.fetch_add(1, Relaxed);
}

/// In a forked copy, because a filter cannot be taken off again.
fn reading(monitor: &Monitor) {
    let allowed = [libc::SYS_rt_sigreturn, libc::SYS_exit_group].map(|call| (call, vec![]));
    let machine = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new(allowed.into(), SeccompAction::Trap, SeccompAction::Allow, machine);
    let filter = BpfProgram::try_from(filter.unwrap()).unwrap();
    let read = || (0..100_000).for_each(|_| _ = black_box(monitor.latest().age().unwrap()));
    let mut status = 0;
    // SAFETY: the child only reads memory and exits, and its handler only counts.
    unsafe {
        match libc::fork() {
            0 => {
                libc::signal(libc::SIGSYS, count_system_call as *const () as usize);
                seccompiler::apply_filter(&filter).unwrap();
                read();
                // One of our own, to show that they are counted.
                libc::getppid();
                libc::_exit(SYSTEM_CALLS.load(Relaxed).min(255) as i32)
            }
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    let calls =
        u64::try_from(libc::WEXITSTATUS(status) - 1).expect("system calls are not being counted");
    at_most(0, "Reading the latest sample 100,000 times: system calls", calls, "");
    let before = ALLOCATIONS.get();
    read();
    at_most(0, "The same: allocations", ALLOCATIONS.get() - before, "");
}

fn proxy() {
    let node = crate::node(8, 8, "");
    let audit: Audit = slurmstepd(&node, &built(crate::PROXY), true).ask("audit");
    let added = audit.threads as u64 - 1 + u64::from(audit.has_children);
    at_most(0, "The proxy in slurmstepd: added threads and children", added, "");
    let added = |field, start_other: fn(&Node) -> Host| {
        let nodes = [(); 2].map(|()| crate::node(8, 8, ""));
        let hosts = [slurmstepd(&nodes[0], &built(crate::PROXY), false), start_other(&nodes[1])];
        let [with, without] = hosts.each_ref().map(|host| kib(host.process.id(), &[field]));
        with - without
    };
    median_at_most(512, "The same: added resident memory, shared code included", || {
        added("Rss:", |node| slurmstepd(node, &node.library(), false))
    });
    // Against a caller with no driver at all, because a driver's heap cannot be told from its host's.
    median_at_most(512, "The same: private memory", || {
        added("Anonymous:", |node| Host::of(node.command(built("nvml-caller")).arg("libc.so.6")))
    });
}
