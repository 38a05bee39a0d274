//! Time and memory must grow no faster than the work.

use std::time::Duration;

use gpu_sampler_client::{Client, Members, Monitor};
use gpu_sampler_tests::{Bystander, Node, PATIENCE};
use rustix::time::{ClockId, clock_gettime};

use crate::memory::kib;
use crate::table::{Figure, side_by_side, time, within};

fn private(pids: impl IntoIterator<Item = u32>) -> Figure {
    Figure::of(pids.into_iter().map(|pid| kib(pid, &["Anonymous:"])).sum(), "KiB")
}

fn clients(node: &Node, count: usize) -> Vec<Client> {
    let mut clients: Vec<_> = (0..count).map(|_| node.builder().build().unwrap()).collect();
    sample_all(&mut clients);
    clients
}

fn sample_all(clients: &mut [Client]) -> Duration {
    time(|| clients.iter_mut().for_each(|client| drop(client.sample().unwrap())))
}

/// For each sample, with one process for each job, spread over 8 GPUs.
fn monitor_cpu(jobs: usize) -> Figure {
    let processes: Vec<_> = (0..jobs).map(|_| Bystander::start()).collect();
    let gpu = |index| {
        let listed =
            |it: &Bystander| format!("{{ pid = {}, memory_bytes = 1, sm_percent = 1 }},", it.pid());
        format!(
            "[[gpu]]\nprocess = [{}]\n",
            processes.iter().skip(index).step_by(8).map(listed).collect::<String>()
        )
    };
    let node = Node::new(&(0..8).map(gpu).collect::<String>());
    let monitor =
        Monitor::start(node.builder().interval(Duration::from_millis(100)).build().unwrap())
            .unwrap();
    let _jobs: Vec<_> =
        processes.iter().map(|it| monitor.attach(Members::Tree(it.pid())).unwrap()).collect();
    let after_next_sample = || {
        let reading = monitor.wait(monitor.latest().number(), PATIENCE);
        assert!(reading.error().is_none(), "{reading:?}");
        Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap()
    };
    let moments: Vec<_> = (0..62).map(|_| after_next_sample()).collect();
    Figure::of_times(moments.windows(2).skip(10).map(|pair| pair[1] - pair[0]).collect())
}

pub fn all() {
    let cases = [
        ("950 processes on a GPU, against 95", 10.0, [(950, 1), (95, 1)]),
        ("64 clients, against 8", 8.0, [(8, 64), (8, 8)]),
    ];
    for (name, factor, sides) in cases {
        let nodes = sides.map(|(processes, _)| crate::node(1, processes, ""));
        let [mut large, mut usual] = [0, 1].map(|side| clients(&nodes[side], sides[side].1));
        // A tenth is allowed for noise.
        let goal = (factor * 11.0_f64).round() / 10.0;
        within(
            goal,
            &format!("{name}: time"),
            side_by_side(501, || sample_all(&mut large), || sample_all(&mut usual)),
        );
        within(
            goal,
            "The same: the samplers' memory",
            (private(nodes[0].processes()), private(nodes[1].processes())),
        );
    }

    within(
        12.0,
        "200 jobs on one monitor, against 20: its CPU time",
        (monitor_cpu(200), monitor_cpu(20)),
    );

    let node = crate::node(8, 8, "");
    let monitor =
        Monitor::start(node.builder().interval(Duration::from_millis(100)).build().unwrap())
            .unwrap();
    let job = monitor.attach(Members::Tree(std::process::id())).unwrap();
    let after = |samples| {
        monitor.wait(samples, PATIENCE);
        let times = (0..1001).map(|_| time(|| drop(job.totals()))).collect();
        (Figure::of_times(times), private(node.processes().into_iter().chain([std::process::id()])))
    };
    let (usual, long) = (after(20), after(200));
    within(10.0, "A job of 200 samples, against 20: time to read its totals", (long.0, usual.0));
    within(1.1, "The same: memory of host and sampler", (long.1, usual.1));
}
