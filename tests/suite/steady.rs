//! A GPU whose processes stay the same costs few driver calls, and no change on it is missed.

use gpu_sampler_client::{Client, Error, Gpu, GpuStatus, Sample};
use gpu_sampler_tests::Node;
use gpu_sampler_tests::truth::fault;

type Ask = fn(&mut Client) -> Result<Sample, Error>;

const IDLE: &str = "[[gpu]]\n";
const PAIR: &str =
    "{ pid = 200, memory_bytes = 2048, sm_percent = 30 }, { pid = 100, memory_bytes = 1024 }";

fn listing(processes: &str) -> String {
    format!("[[gpu]]\nprocess = [{processes}]\n")
}

/// The first GPU of one sample, and the calls that the sample made of it.
fn ask(node: &Node, client: &mut Client, how: Ask) -> (Gpu, usize) {
    let before = node.calls().len();
    let gpu = how(client).unwrap().gpus.remove(0);
    (gpu, node.calls().len() - before - 1)
}

fn after_glances(count: usize, scenario: &str) -> (Node, Client) {
    let node = Node::new(scenario);
    let mut client = node.builder().build().unwrap();
    (0..count).for_each(|_| drop(client.glance().unwrap()));
    (node, client)
}

#[test]
fn the_calls_fall_to_three_for_a_list_and_two_for_a_glance() {
    let node = Node::new(&listing(PAIR));
    let mut client = node.builder().build().unwrap();
    let first = client.list_processes().unwrap().gpus.remove(0);
    for expected in [5, 6, 3, 3] {
        let (gpu, calls) = ask(&node, &mut client, Client::list_processes);
        assert_eq!((calls, &gpu.processes, &gpu.mig), (expected, &first.processes, &first.mig));
    }
    for _ in 0..3 {
        let (gpu, calls) = ask(&node, &mut client, Client::glance);
        assert_eq!((calls, &gpu.processes), (2, &first.processes));
    }
}

/// A real driver answers root for the parent of slices too, so its list would not show the change.
#[test]
fn an_idle_gpu_is_still_asked_for_its_mig_mode() {
    let (node, mut client) = after_glances(4, IDLE);
    let counts = || {
        ["nvmlDeviceGetMigMode", "nvmlDeviceGetGraphicsRunningProcesses_v2"]
            .map(|call| node.count(call))
    };
    let [mode, graphics] = counts();
    client.list_processes().unwrap();
    assert_eq!(counts(), [mode + 1, graphics]);
}

#[test]
fn a_gpu_that_keeps_changing_costs_no_extra_call() {
    let (node, mut client) = after_glances(4, &listing(PAIR));
    let calls = [1, 2, 3].map(|bytes| {
        node.rewrite(&listing(&format!("{{ pid = 100, memory_bytes = {bytes}, sm_percent = 1 }}")));
        ask(&node, &mut client, Client::glance).1
    });
    assert_eq!(calls, [6, 5, 5]);
}

#[test]
fn any_change_shows_at_once_in_a_list_and_by_the_second_glance() {
    let joined =
        |kind| listing(&format!("{PAIR}, {{ pid = 300, memory_bytes = 1, kinds = [{kind:?}] }}"));
    let drawing = joined("graphics");
    let swapped = "{ pid = 100, memory_bytes = 2048 }, { pid = 200, memory_bytes = 1024 }";
    for (before, after, glances) in [
        (listing(PAIR), joined("compute"), 1),
        (listing(PAIR), IDLE.into(), 1),
        (drawing.clone(), drawing.replace("300", "301"), 1),
        // In these, the compute list stays the same.
        (listing(PAIR), joined("graphics"), 2),
        (listing(PAIR), joined("mps"), 2),
        // In these, the used memory does.
        (listing(PAIR), listing(&PAIR.replace("200,", "201,")), 2),
        (listing(PAIR), listing(swapped), 2),
        (IDLE.into(), format!("{IDLE}slice = [{{ index = 1 }}]"), 2),
    ] {
        let ways: [(Ask, usize); 2] = [(Client::list_processes, 1), (Client::glance, glances)];
        for ((how, count), turn) in ways.into_iter().flat_map(|way| [(way, 0), (way, 1)]) {
            let (node, mut client) = after_glances(4 + turn, &before);
            node.rewrite(&after);
            (1..count).for_each(|_| drop(how(&mut client).unwrap()));
            let [seen, seen_again, truth] = [how, how, Client::sample].map(|how| {
                let gpu = ask(&node, &mut client, how).0;
                (gpu.processes, gpu.mig.map(|slices| slices.len()))
            });
            assert_eq!([&seen, &seen_again], [&truth; 2], "from {before} to {after}");
        }
    }
}

#[test]
fn it_reports_a_failed_list_and_a_lost_gpu_and_needs_no_used_memory() {
    let after = |faults: String| {
        let (node, mut client) = after_glances(4, &listing(PAIR));
        node.rewrite(&(listing(PAIR) + &faults));
        let mut sample = client.list_processes().unwrap();
        let gpu = sample.gpus.remove(0);
        (gpu.status, gpu.processes.map(|list| list.len()), sample.problems.len())
    };
    assert_eq!(after(fault("*ComputeRunning*", "{ return = 999 }", "")), (GpuStatus::Ok, None, 1));
    assert_eq!(after(fault("*Memory*", "{ return = 999 }", "")), (GpuStatus::Ok, Some(2), 0));
    let lost = ["*Memory*", "*MigMode"].map(|call| fault(call, "{ return = 15 }", ""));
    assert_eq!(after(lost.concat()), (GpuStatus::Lost, None, 1));
}
