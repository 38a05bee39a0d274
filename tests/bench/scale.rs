//! Time and memory must grow no faster than the work.

use std::time::Duration;

use gpu_sampler_client::{Client, Members, Monitor};
use gpu_sampler_tests::{Node, PATIENCE};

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
