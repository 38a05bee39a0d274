//! What a crowd of recorded steps costs a node.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::fault;
use gpu_sampler_tests::{Node, built, signal, until};
use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use serde_json::Value;

use crate::memory::kib;
use crate::poll::{launch, poll, slurmstepd};
use crate::table::{Figure, later_by, less_by, side_by_side, time, within};

pub const STEP_DELAY: Duration = Duration::from_millis(20);
const SECONDS: u32 = 10;
const RELEASED: &str = "../bench-0.1.0/target/release/";

/// Recorded steps on a node with 8 GPUs. Each is its own task, and uses one GPU.
struct Crowd {
    steps: Vec<Host>,
    node: Node,
}

impl Crowd {
    /// `build` leads from this build's folder to the one to measure. The driver lists at least
    /// `listed` processes.
    fn start(build: &str, count: usize, listed: usize, more: &str) -> Self {
        let node = crate::node(8, 0, "");
        fs::remove_file(node.sampler()).unwrap();
        symlink(built(&format!("{build}stage/bin/gpu-sampler")), node.sampler()).unwrap();
        let proxy = built(&format!("{build}{}", crate::PROXY));
        let mut steps: Vec<_> = (0..count).map(|_| launch(&node, &proxy, true)).collect();
        let pids: Vec<_> =
            steps.iter().map(|step| step.process.id()).chain(1..).take(listed).collect();
        let gpu = |index| {
            let processes = pids.iter().skip(index).step_by(8);
            let listed = processes
                .map(|pid| format!("{{ pid = {pid}, memory_bytes = 4096, sm_percent = 1 }},"));
            format!("[[gpu]]\nprocess = [{}]\n", listed.collect::<String>())
        };
        node.rewrite(&((0..8).map(gpu).collect::<String>() + more));
        for step in &mut steps {
            step.ask::<Value>("nvmlInit_v2");
            let command = format!("poll {0} {0}", step.process.id());
            until("a right poll", || {
                (step.ask::<Value>(&command)[0]["Ok"][0] == 4096).then_some(())
            });
        }
        Self { steps, node }
    }

    /// Each step polls once a second, and all at different moments.
    fn run(&mut self) {
        let pause = Duration::from_secs(1) / self.steps.len() as u32;
        for _ in 0..SECONDS {
            for step in &mut self.steps {
                let took = time(|| drop(step.ask::<Value>("poll 1 1")));
                thread::sleep(pause.saturating_sub(took));
            }
        }
    }

    fn calls(mut self) -> Figure {
        let before = self.node.calls().len();
        self.run();
        Figure::of((self.node.calls().len() - before) as u64, "calls")
    }

    /// Shared pages count once.
    fn memory(mut self) -> Figure {
        self.run();
        Figure::of(self.node.processes().iter().map(|pid| kib(*pid, &["Pss:"])).sum(), "KiB")
    }

    fn processor_time(mut self) -> Figure {
        let nanoseconds = |node: &Node| -> u64 {
            let folders = node.processes().into_iter().map(|pid| format!("/proc/{pid}/task"));
            let threads = folders.flat_map(|folder| fs::read_dir(folder).unwrap().flatten());
            let texts =
                threads.flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
            texts.map(|text| text.split(' ').next().unwrap().parse::<u64>().unwrap()).sum()
        };
        let before = nanoseconds(&self.node);
        self.run();
        Figure::of((nanoseconds(&self.node) - before) / 1000 / u64::from(SECONDS), "µs/s")
    }
}

pub fn all() {
    let calls = |steps| Crowd::start("", steps, 64, "").calls();
    within(1.2, "Driver calls in 10 s with 64 recorded steps, against 1", (calls(64), calls(1)));

    let crowd = |build, steps| Crowd::start(build, steps, steps, "# no journal\n");
    let memory = (crowd("", 64).memory(), crowd(RELEASED, 64).memory());
    less_by(10.0, "Memory of all our processes with 64 steps, against version 0.1.0", memory);
    // The least that a real library adds to the process that loads it.
    let large = format!("# no journal\n{}", fault("nvmlInit*", "{ leak-memory = 5242880 }", ""));
    let memory = ["", RELEASED].map(|build| Crowd::start(build, 64, 64, &large).memory());
    less_by(10.0, "The same with a driver that holds 5 MiB", memory.into());

    let usual = || crowd("", 16).processor_time();
    let times = (crowd("", 160).processor_time(), usual());
    within(11.0, "160 recorded steps, against 16: processor time of all our processes", times);
    first_poll();

    let quiet = (usual(), rested_poll());
    let _others = IdleProcesses::start(20_000);
    within(
        1.5,
        "20,000 other processes on the node, against none: the same time",
        (usual(), quiet.0),
    );
    within(1.5, "The same: Slurm's poll, 64 pids, 8 GPUs", (rested_poll(), quiet.1));
}

/// With cgroups, Slurm polls before a step's tasks are released.
fn first_poll() {
    let slow = fault("nvmlDevice*", "{ delay-us = 500 }", "");
    let timed = |node: &Node, library: &Path| {
        let mut step = launch(node, library, true);
        time(|| drop((step.ask::<Value>("nvmlInit_v2"), step.ask::<Value>("poll 1 1"))))
    };
    let (proxy, node) = (built(crate::PROXY), || crate::node(1, 1, &slow));
    let direct = || {
        let node = node();
        timed(&node, &node.library())
    };
    let times = side_by_side(21, || timed(&node(), &proxy), direct);
    later_by(
        STEP_DELAY,
        "A step's first poll, if it has to start the agent, against direct",
        times,
    );
}

fn rested_poll() -> Figure {
    let node = crate::node(8, 8, "");
    let mut step = slurmstepd(&node, &built(crate::PROXY), false);
    let rested = |_| {
        thread::sleep(Duration::from_millis(550));
        poll(&mut step, 64).expect("a wrong figure")
    };
    Figure::of_times((0..21).map(rested).collect())
}

/// Forked copies of this process that wait, until they are dropped.
struct IdleProcesses(Vec<u32>);

impl IdleProcesses {
    #[allow(unsafe_code)]
    fn start(count: usize) -> Self {
        // SAFETY: the child makes only system calls, and dies with this process.
        let fork = |_| unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                libc::pause();
                libc::_exit(0);
            }
            u32::try_from(pid).expect("this takes a higher limit on processes")
        };
        Self((0..count).map(fork).collect())
    }
}

impl Drop for IdleProcesses {
    fn drop(&mut self) {
        for pid in &self.0 {
            signal(*pid, Signal::KILL);
            let _ = waitpid(Pid::from_raw(*pid as i32), WaitOptions::empty());
        }
    }
}
