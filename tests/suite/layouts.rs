//! The three processes of Slurm ticket 17102, through a real `dlopen`, on every record layout.

use gpu_sampler_client::{ProblemKind, Sample};
use gpu_sampler_tests::Node;
use gpu_sampler_tests::truth::{self, TICKET};

fn sample(node: &Node) -> Sample {
    node.builder().build().unwrap().sample().unwrap()
}

#[track_caller]
fn assert_ticket(sample: &Sample, record_bytes: u16) {
    let processes = sample.gpus[0].processes.iter().flatten();
    let found: Vec<_> =
        processes.map(|p| (p.pid, p.memory_bytes.unwrap(), p.sm_percent.unwrap())).collect();
    assert_eq!((&found[..], sample.driver.process_record_bytes), (&TICKET[..], Some(record_bytes)));
    assert_eq!(sample.problems, []);
}

#[test]
fn every_size_under_every_symbol_version_and_way_of_writing() {
    for (version, missing) in
        [("v2", ""), ("v3", r#""*Processes_v2""#), ("v1", r#""*Processes_v?""#)]
    {
        let node = Node::new(&format!("missing = [{missing}]"));
        for size in [16, 24, 32, 40, 48, 64, 128, 256] {
            for style in ["whole", "fields", "wiped", "dirty"] {
                let head = format!(
                    "missing = [{missing}]\nrecords = {{ {version} = {size}, style = \"{style}\" }}\n"
                );
                node.rewrite(&(head + &truth::scenario(1)));
                assert_ticket(&sample(&node), size);
            }
        }
        let suffix = if version == "v1" { String::new() } else { format!("_{version}") };
        assert_eq!(node.count(&format!("nvmlDeviceGetComputeRunningProcesses{suffix}")), 32);
    }
}

#[test]
fn the_built_in_drivers_loaded_and_linked_in() {
    for (name, size) in [("440.33.01", 16), ("535.54.03", 32), ("535.86.10", 24), ("future", 72)] {
        let node = Node::builtin(name);
        assert_ticket(&sample(&node), size);
        let linked_in =
            gpu_sampler_client::Client::builder().ignore_environment().binary(node.sampler());
        assert_ticket(&linked_in.simulate(name).build().unwrap().sample().unwrap(), size);
    }
}

#[test]
fn a_symbol_that_answers_not_supported_counts_as_missing() {
    let stub = truth::fault("*Processes_v2", "{ return = 3 }", "");
    assert_ticket(
        &sample(&Node::new(&format!("records = {{ v3 = 32 }}\n{}{stub}", truth::scenario(1)))),
        32,
    );
}

#[test]
fn a_size_over_the_limit_costs_the_list_and_nothing_else() {
    let sample = sample(&Node::new(&format!("records = {{ v2 = 264 }}\n{}", truth::scenario(1))));
    truth::check(&sample, 1);
    assert_eq!((&sample.gpus[0].processes, sample.gpus[0].utilization_percent), (&None, Some(64)));
    assert_eq!(sample.problems[0].kind, ProblemKind::Implausible);
}

#[test]
fn a_full_node_arrives_whole() {
    let processes: String = (1..=950)
        .map(|n| format!("{{ pid = {}, memory_bytes = {}, sm_percent = 1 }},", 9000 + n, n << 16))
        .collect();
    let sample = sample(&Node::new(&format!(
        "records = {{ v2 = 32 }}\n{}",
        format!("[[gpu]]\nprocess = [{processes}]\n").repeat(16)
    )));
    assert_eq!(sample.gpus.len(), 16);
    for gpu in sample.gpus {
        let found =
            gpu.processes.unwrap().into_iter().map(|p| (p.pid, p.memory_bytes, p.sm_percent));
        assert!(found.eq((1..=950).map(|n| (9000 + n, Some(u64::from(n) << 16), Some(1)))));
    }
}

/// What slurmstepd did. No other test loads the library into this process.
#[test]
#[allow(unsafe_code)]
fn a_fixed_24_byte_reader_gets_the_tickets_garbage() {
    use gpu_sampler_nvml_abi::{nvmlDevice_t, nvmlProcessInfo_v2_t as Record};
    let node = Node::builtin("535.54.03");
    let (mut device, mut count, mut records) = (std::ptr::null_mut(), 3, [Record::default(); 8]);
    // SAFETY: these are the functions' signatures, and `records` has room for the overrun.
    unsafe {
        let library = libloading::Library::new(node.library()).unwrap();
        library.get::<extern "C" fn() -> u32>("nvmlInit_v2").unwrap()();
        library
            .get::<extern "C" fn(u32, *mut nvmlDevice_t) -> u32>("nvmlDeviceGetHandleByIndex_v2")
            .unwrap()(0, &mut device);
        let list = library.get::<extern "C" fn(nvmlDevice_t, *mut u32, *mut Record) -> u32>(
            "nvmlDeviceGetComputeRunningProcesses_v3",
        );
        assert_eq!(list.unwrap()(device, &mut count, records.as_mut_ptr()), 0);
        assert!(
            gpu_sampler_tests::host::maps_driver("self"),
            "the check that hosts rely on is blind"
        );
    }
    let read = records.map(|r| (r.pid, r.usedGpuMemory, r.gpuInstanceId, r.computeInstanceId));
    assert_eq!(
        read[..3],
        [(3342, 144_392_192, u32::MAX, u32::MAX), (0, 3545, 55_574_528, 0), (u32::MAX, 0, 5010, 0)]
    );
}
