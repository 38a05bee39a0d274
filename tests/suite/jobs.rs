//! The figures of whole jobs, from the hooks to their records. `tests/slurm` has real Slurm run the hooks.

use std::fs;

use gpu_sampler_tests::job::Job;
use gpu_sampler_tests::truth::fault;
use gpu_sampler_tests::{Bystander, Node, Ran, until};
use serde_json::{Value, json};

pub const GIB: u64 = 1 << 30;
/// No step has it: neither one of another test, nor one of a real Slurm on this machine.
const UNUSED_ID: u32 = 4_000_000_000;

/// A GPU of 250 W with these processes, each with its GiB and SM percent.
pub fn gpu(uuid: &str, processes: &[(&Bystander, u64, u32)]) -> String {
    let mut text =
        format!("[[gpu]]\nuuid = '{uuid}'\npower_milliwatts = 250000\nenergy_step_ms = 1\n");
    for (process, gibibytes, percent) in processes {
        let (pid, bytes) = (process.pid(), gibibytes * GIB);
        text += &format!(
            "[[gpu.process]]\npid = {pid}\nmemory_bytes = {bytes}\nsm_percent = {percent}\n"
        );
    }
    text
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn of_gpus(record: &Value, key: &str) -> Value {
    record["gpus"].as_array().unwrap().iter().map(|gpu| gpu[key].clone()).collect()
}

/// A reading of the counter may be late by as long as a busy machine holds the sampler up.
#[track_caller]
pub fn assert_drew(joules: &Value, watts: f64, seconds: f64) {
    assert!((number(joules) / watts - seconds).abs() < 0.2 * seconds, "{joules} J in {seconds} s");
}

pub fn says(record: &Value, words: &str) -> bool {
    record["problems"].to_string().contains(words)
}

#[test]
fn every_gpu_that_a_job_holds_counts_once_however_many_steps_use_it() {
    let node = Node::new("");
    let job = Job::new(&node, 7, &["GPU-a", "GPU-b", "GPU-c"]);
    let (first, second, neighbour) = (job.step(), job.step(), Job::new(&node, 8, &[]).step());
    let busy = gpu("GPU-b", &[(&first, 2, 60), (&second, 3, 30)]);
    node.rewrite(
        &[gpu("GPU-a", &[]), busy, gpu("GPU-c", &[]), gpu("GPU-d", &[(&neighbour, 9, 99)])]
            .concat(),
    );
    let job = job.begin();
    assert_eq!(job.measure(2.0)["state"], "running");
    let record = job.end();

    assert_eq!(of_gpus(&record, "uuid"), json!(["GPU-a", "GPU-b", "GPU-c"]));
    assert_eq!(of_gpus(&record, "used"), json!([false, true, false]));
    assert_eq!(of_gpus(&record, "shared"), json!([false, false, false]));
    assert_eq!(of_gpus(&record, "sm_mean_percent"), json!([0.0, 90.0, 0.0]));
    assert_eq!(of_gpus(&record, "memory_peak_bytes"), json!([0, 5 * GIB, 0]));
    assert_eq!((&record["user"], &record["account"]), (&json!("alice"), &json!("vision")));
    let seconds = number(&record["elapsed_seconds"]);
    assert!((number(&record["gpu_seconds"]) - 3.0 * seconds).abs() < 0.01);
    assert!((number(&record["efficiency"]) - 0.3).abs() < 0.03, "{record}");
    assert_drew(&record["energy_joules"], 750.0, seconds);
    assert_eq!(record["energy_share_joules"], record["energy_joules"]);
    node.assert_nothing_left();
}

#[test]
fn jobs_on_one_gpu_split_its_energy_and_work_costs_more() {
    let node = Node::new("");
    let (busy, idle) = (Job::new(&node, 1, &["GPU-a"]), Job::new(&node, 2, &["GPU-a"]));
    let (step, _idle_step) = (busy.step(), idle.step());
    node.rewrite(&gpu("GPU-a", &[(&step, 1, 80)]));
    let busy = busy.begin();
    busy.measure(1.0);
    let idle = idle.begin();
    idle.measure(2.0);
    let (idle, busy) = (idle.end(), busy.end());

    let share = |record: &Value| number(&record["energy_share_joules"]);
    let drawn = number(&busy["energy_joules"]);
    assert!((share(&busy) + share(&idle) - drawn).abs() < 0.03 * drawn, "{busy}\n{idle}");
    assert!((share(&idle) / number(&idle["energy_joules"]) - 0.25).abs() < 0.05, "{idle}");
    assert_eq!(
        [&busy, &idle].map(|record| of_gpus(record, "shared")),
        [json!([true]), json!([true])]
    );
    assert_eq!([&busy, &idle].map(|record| number(&record["efficiency"])), [0.8, 0.0]);
}

#[test]
fn a_visit_to_anothers_gpu_counts_only_while_it_lasts() {
    let node = Node::new(&(gpu("GPU-a", &[]) + &gpu("GPU-b", &[])));
    let host = Job::new(&node, 2, &["GPU-b"]).with("SLURM_JOB_GPUS", 1);
    let visitor = Job::new(&node, 1, &["GPU-a"]);
    let (step, _step) = (visitor.step(), host.step());
    let (host, visitor) = (host.begin(), visitor.begin());
    host.measure(2.0);
    node.rewrite(&(gpu("GPU-a", &[]) + &gpu("GPU-b", &[(&step, 1, 0)])));
    visitor.until("the visit", |record| record["gpus"][1]["used"] == true);
    node.rewrite(&(gpu("GPU-a", &[]) + &gpu("GPU-b", &[])));
    host.measure(2.0);
    let (visitor, host) = (visitor.end(), host.end());

    let visited = &visitor["gpus"][1];
    assert_eq!(visited["held"], false);
    assert_eq!(visited["gpu_seconds"], 0.0);
    assert_eq!(visitor["gpu_seconds"], visitor["elapsed_seconds"]);
    let shares = number(&visited["energy_share_joules"]) + number(&host["energy_share_joules"]);
    assert!((shares / number(&host["energy_joules"]) - 1.0).abs() < 0.03, "{visitor}\n{host}");
}

#[test]
fn a_job_that_may_be_over_is_neither_idle_nor_in_the_way_of_the_next() {
    let node = Node::new(&gpu("GPU-a", &[]));
    // It has no step and no Epilog, and no squeue knows of it.
    let ghost = Job::new(&node, UNUSED_ID, &["GPU-a"]).begin();
    ghost.measure(0.1);
    let next = Job::new(&node, 2, &["GPU-a"]);
    let _step = next.step();
    let next = next.begin();
    let before = ghost.until("doubt", |record| says(record, "squeue could not say"));
    let (first, last) = (next.measure(0.1), next.measure(2.0));
    let gained = |key| number(&last[key]) - number(&first[key]);
    assert!(gained("energy_share_joules") > 0.99 * gained("energy_joules"), "{last}");
    ghost.until("the gap in its GPU's timeline", |record| {
        record["gpus"][0]["timeline"].as_array().unwrap().last() == Some(&Value::Null)
    });
    assert_eq!(ghost.end()["sm_measured_seconds"], before["sm_measured_seconds"]);
    next.end();
}

#[test]
fn a_slice_has_its_own_utilisation_and_its_part_of_the_board() {
    let node = Node::new("");
    let (large, small) = (Job::new(&node, 1, &["MIG-large"]), Job::new(&node, 2, &["MIG-small"]));
    let (first, second) = (large.step(), small.step());
    node.rewrite(&format!(
        "[[gpu]]\ngpm = true\nenergy_step_ms = 1\nmemory_total_bytes = 4000
         slice = [{{ index = 0, uuid = 'MIG-large', memory_total_bytes = 3000, utilization_percent = 20 }},
                  {{ index = 1, uuid = 'MIG-small', memory_total_bytes = 1000, utilization_percent = 60 }}]
         process = [{{ pid = {}, slice = 0, memory_bytes = 30 }}, {{ pid = {}, slice = 1, memory_bytes = 10 }}]",
        first.pid(),
        second.pid()
    ));
    let large = large.begin();
    large.measure(1.0);
    let small = small.begin();
    small.measure(0.5);
    let (small, large) = (small.end(), large.end());
    assert_eq!(
        [&large, &small].map(|it| of_gpus(it, "held_share")),
        [json!([0.75]), json!([0.25])]
    );
    // It is a ratio of two times of well under a second, each rounded to milliseconds.
    let percent = |record: &Value| (100.0 * number(&record["efficiency"])).round();
    assert_eq!([&large, &small].map(percent), [20.0, 60.0]);
    assert_eq!([&large, &small].map(|record| number(&record["memory_peak_bytes"])), [30.0, 10.0]);
    // It holds a quarter of the board, and does half of the work.
    let part = number(&small["energy_share_joules"]) / number(&small["energy_joules"]);
    assert!((part - 0.375).abs() < 0.04, "{small}");
}

#[test]
fn gpus_that_cannot_be_tied_to_uuids_are_not_guessed_and_still_count() {
    let node = Node::new("");
    let job = Job::new(&node, 1, &["0", "1"]);
    let step = job.step();
    node.rewrite(&[gpu("GPU-a", &[]), gpu("GPU-b", &[(&step, 1, 90)]), gpu("GPU-c", &[])].concat());
    let job = job.begin();
    job.measure(2.0);
    let record = job.end();
    assert!(says(&record, "the job's GPUs cannot be tied to a UUID"), "{record}");
    assert_eq!(of_gpus(&record, "uuid"), json!(["GPU-b"]));
    assert_eq!(of_gpus(&record, "held"), json!([null]));
    assert!((number(&record["efficiency"]) - 0.45).abs() < 0.01, "{record}");
    assert!(record["energy_joules"].is_null() && number(&record["coverage"]) <= 0.5, "{record}");
    assert!(!Ran::of(&mut job.command("job")).stdout.contains("keeps its GPU"));
    let row = &Ran::of(&mut job.command("report --json")).json()["rows"][0];
    assert_eq!(row["efficiency"], record["efficiency"]);
}

#[test]
fn no_efficiency_comes_from_only_the_gpus_that_a_job_has_used() {
    let node = Node::new("");
    let job = Job::new(&node, 1, &["0", "1"]);
    let step = job.step();
    let others_fail = fault("*RunningProcesses*", "{ return = 999 }", "gpu = 0");
    node.rewrite(&(gpu("GPU-a", &[]) + &gpu("GPU-b", &[(&step, 1, 90)]) + &others_fail));
    let job = job.begin();
    job.measure(1.0);
    let record = job.end();
    assert_eq!(of_gpus(&record, "sm_mean_percent"), json!([90.0]));
    assert!(record["efficiency"].is_null() && record["sm_seconds"].is_null(), "{record}");
}

#[test]
fn a_requeue_adds_to_its_job_and_a_reused_id_does_not() {
    let node = Node::new(&gpu("GPU-a", &[]));
    let run = |started: u64, restarts: u32| {
        let job = Job::new(&node, 1, &["GPU-a"]).with("SLURM_JOB_START_TIME", started);
        let job = job.with("SLURM_JOB_RESTART_COUNT", restarts).begin();
        until("its own record", || {
            let jobs = node.run("status --json").json()["jobs"].clone();
            (jobs[0]["restarts"] == restarts && number(&jobs[0]["elapsed_seconds"]) > 1.0)
                .then_some(())
        });
        job
    };
    let first = run(1_790_000_000, 0).end();
    // Its Epilog never runs.
    let requeued = run(1_790_000_100, 1);
    let both = requeued.until("both runs", |record| record["restarts"] == 1);
    assert_eq!(both["started"], first["started"]);
    assert!(number(&both["gpu_seconds"]) > number(&first["gpu_seconds"]) + 1.0);

    let other = run(1_790_000_200, 0);
    other.hook("epilog");
    let other = other.until("its end", |it| it["state"] == "ended" && it["restarts"] == 0);
    assert_eq!((&other["restarts"], &other["problems"]), (&json!(0), &json!([])));
    assert_ne!(other["started"], first["started"]);
    let missed = fs::read_to_string(node.path("records/jobs/0/1.n1.1790000100.1.json")).unwrap();
    assert!(
        missed.contains("the Epilog did not report") && missed.contains("\"ended\""),
        "{missed}"
    );
    assert_eq!(
        Ran::of(&mut requeued.command("report --by user --json")).json()["rows"][0]["jobs"],
        2
    );
}

#[test]
fn metrics_list_an_idle_gpu_and_keep_names_as_text() {
    let node = Node::new(&gpu("GPU-a", &[]));
    let job = Job::new(&node, 1, &["GPU-a"]).with("SLURM_JOB_ACCOUNT", "a\"} 1\n").begin();
    job.measure(0.1);
    let labels = r#"{job_id="1",user="alice",account="a\"} 1\\n",uuid="GPU-a"}"#;
    let metrics = node.run("status --prometheus").stdout;
    assert!(
        metrics.contains(&format!("gpu_sampler_job_gpu_sm_used_seconds_total{labels} 0\n")),
        "{metrics}"
    );
    job.end();
    until("it to leave", || {
        (!node.run("status --prometheus").stdout.contains("job_id")).then_some(())
    });
}

#[test]
fn a_sample_of_eight_busy_gpus_takes_fewer_than_80_driver_calls() {
    let node = Node::new("");
    let uuids: Vec<_> = (0..8).map(|index| format!("GPU-{index}")).collect();
    let job = Job::new(&node, 1, &uuids.iter().map(String::as_str).collect::<Vec<_>>());
    let step = job.step();
    node.rewrite(&uuids.iter().map(|uuid| gpu(uuid, &[(&step, 1, 50)])).collect::<String>());
    let job = job.begin();
    job.measure(2.0);
    job.end();
    let calls = node.calls();
    let mut sizes: Vec<_> =
        calls.split(|it| it.name.contains("GetCount")).map(<[_]>::len).collect();
    sizes.sort_unstable();
    // Each tenth second has four more for each GPU.
    assert!(sizes[sizes.len() / 2] + 1 + 4 * 8 / 10 < 80, "{sizes:?}");
}

#[test]
fn activity_counts_where_the_job_is_alone_and_idleness_ends_with_any_work_or_loading() {
    let node = Node::new("");
    let job = Job::new(&node, 1, &["GPU-a", "GPU-b"]);
    let (step, visitor) = (job.step(), Job::new(&node, 2, &[]).step());
    let show = |first: String| {
        let active = |text: String| {
            text.replacen(
                "\n",
                "\ngpm = true\nsm_active_percent = 4\ntensor_active_percent = 1\n",
                1,
            )
        };
        node.rewrite(
            &[first, gpu("GPU-b", &[(&step, 1, 50), (&visitor, 1, 50)])].map(active).concat(),
        );
    };
    let idle_for = |record: &Value| record["gpus"][0]["idle_for_seconds"].as_f64();
    show(gpu("GPU-a", &[(&step, 1, 0)]));
    let job = job.begin();
    for change in
        [gpu("GPU-a", &[(&step, 3, 0)]), gpu("GPU-a", &[(&step, 3, 0)]) + "encoder_percent = 30\n"]
    {
        let before = job.until("idleness", |record| idle_for(record) > Some(3.0));
        show(change);
        job.until("its end", |record| {
            idle_for(record).is_some_and(|it| Some(it) < idle_for(&before))
        });
    }
    until("the live file", || node.path("records/live/n1.json").exists().then_some(()));
    let record = job.end();
    assert_eq!(of_gpus(&record, "sm_active_mean_percent"), json!([4.0, null]));
    assert_eq!(of_gpus(&record, "tensor_active_mean_percent"), json!([1.0, null]));
    until("the live file to go", || (!node.path("records/live/n1.json").exists()).then_some(()));
}
