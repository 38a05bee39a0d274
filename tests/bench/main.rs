//! Measures what isolation costs, side by side with doing without it. `run.sh` starts it.

mod agent;
mod cluster;
mod memory;
mod poll;
mod records;
mod sample;
mod scale;
mod table;

use std::env;

use gpu_sampler_tests::Node;

const PROXY: &str = "stage/lib/gpu-sampler/proxy/libnvidia-ml.so.1";

/// A node with `each` processes on each GPU, from pid 1000 up.
fn node(gpus: usize, each: usize, more: &str) -> Node {
    let process = |pid| format!("{{ pid = {pid}, memory_bytes = 1073741824, sm_percent = 1 }},");
    let gpu = |index| {
        format!(
            "[[gpu]]\nprocess = [{}]\n",
            (0..each).map(|n| process(1000 + index * each + n)).collect::<String>()
        )
    };
    let scenario: String = (0..gpus).map(gpu).collect();
    // Without a fault to slow it down, the driver is to be instant, so it keeps no journal.
    let journal = if more.is_empty() { "# no journal\n" } else { "" };
    Node::new(&format!("{journal}{scenario}{more}"))
}

fn main() {
    let groups: [(&str, fn()); 8] = [
        ("poll", poll::through_the_proxy),
        ("sstat", cluster::sstat),
        ("step", cluster::step),
        ("agent", agent::all),
        ("sample", sample::all),
        ("memory", memory::all),
        ("scale", scale::all),
        ("records", records::all),
    ];
    println!("The driver is simulated. Times are medians, with the first and third quartile.\n");
    println!("| Measure | Ours | Against | Result | Goal | Holds |\n|---|---|---|---|---|---|");
    for (name, measure) in groups {
        if env::args().len() == 1 || env::args().any(|wanted| wanted == name) {
            measure();
        }
    }
}
