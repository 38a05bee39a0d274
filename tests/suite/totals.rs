//! Totals that claimed to be measured, through real processes. `truth/` has the same on a simulated
//! clock, where it can be exact.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use gpu_sampler_client::{Members, Totals};
use gpu_sampler_tests::truth::{fault, uuid};
use gpu_sampler_tests::{Bystander, Node, state_and_parent, until};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::accounting::{Bench, gpu, pids, sm, watts};
use crate::run::{Job, holds};

fn unix_milliseconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

fn number(report: &Value, key: &str) -> f64 {
    report[key].as_f64().unwrap_or_else(|| panic!("no {key} in {report}"))
}

fn says(totals: &Totals, words: &str) -> bool {
    totals.problems.iter().any(|problem| problem.message.contains(words))
}

#[test]
fn a_long_interval_misses_neither_processes_that_exit_nor_rests() {
    let node = Node::new("[[gpu]]");
    let script = "for end in 5 7 9; do sleep $end & echo $!; done; wait; sleep 3";
    let mut job = Job::start(&node, script, &[("GPU_SAMPLER_INTERVAL", "8s")]);
    let (pids, start) = ([(); 3].map(|()| job.line()), unix_milliseconds());
    let turn = |(pid, from): (&String, u64)| {
        let (from, until) = (start + from, start + from + 1900);
        holds(pid, 1, &format!("sm_percent = 100, from_ms = {from}, until_ms = {until}"))
    };
    let turns: String = pids.iter().zip([3000, 5000, 7000]).map(turn).collect();
    node.rewrite(&format!(
        "[[gpu]]\npower_milliwatts = 100000\nbusy_milliwatts = 150000\nprocess = [{turns}]"
    ));
    let (report, _) = job.finish();

    let elapsed = number(&report, "elapsed_seconds");
    let unmeasured = elapsed * (1.0 - number(&report, "coverage"));
    assert!(unmeasured < 5.0, "{report}");
    let joules = 100.0 * elapsed + 150.0 * 5.7;
    for (key, truth, unit) in [
        ("sm_seconds", 5.7, 1.0),
        ("idle_seconds", elapsed - 5.7, 1.5),
        ("energy_joules", joules, 250.0),
    ] {
        assert!(
            (number(&report, key) - truth).abs() <= unit * (1.0 + unmeasured),
            "{key}: {report}"
        );
    }
}

#[test]
fn a_process_that_could_not_be_looked_up_is_looked_up_again() {
    let node = Node::new("[[gpu]]");
    let mut job = Job::start(&node, "echo $$; read x", &[]);
    let busy = crate::run::gpu(0, &holds(job.line(), 1, "sm_percent = 80"));
    job.see("[[gpu]]");
    let host = Pid::from_raw(job.run.id() as i32);
    let none = Rlimit { current: Some(3), ..rustix::process::getrlimit(Resource::Nofile) };
    let usual = prlimit(host, Resource::Nofile, none).unwrap();
    job.see(&busy);
    prlimit(host, Resource::Nofile, usual).unwrap();
    job.see(&busy);
    let (report, ran) = job.finish();
    assert_eq!(
        json!([report["memory_peak_bytes"], report["gpus"][0]["used"]]),
        json!([1 << 30, true])
    );
    assert!(
        number(&report, "coverage") < 1.0 && ran.stderr.contains("cannot be looked up"),
        "{ran:?}"
    );
}

#[test]
fn short_jobs_get_the_energy_of_their_own_span() {
    let process = Bystander::start();
    let bench = Bench::start(&format!(
        "[[gpu]]\npower_milliwatts = 250000\nprocess = [{{ pid = {}, memory_bytes = 1 }}]",
        process.pid()
    ));
    for _ in 0..10 {
        let totals = bench.attach(pids(&[&process])).finish();
        // On a starved machine it lasts long enough for the counter, which moves every 100 ms.
        let bound = if totals.elapsed_seconds < 1.0 { 0.0 } else { 250.0 };
        assert!((watts(&totals) - 250.0).abs() <= bound, "{totals:?}");
    }
}

#[test]
fn jobs_that_finish_together_share_one_last_sample() {
    let (process, bench) = (Bystander::start(), Bench::start("[[gpu]]"));
    let jobs: Vec<_> = (0..20).map(|_| bench.monitor.attach(pids(&[&process])).unwrap()).collect();
    bench.settle();
    let before = bench.monitor.latest().number();
    jobs.iter().for_each(|job| drop(job.finish()));
    assert!(bench.monitor.latest().number() - before < 15);
}

#[test]
fn a_lost_gpu_costs_only_the_job_that_may_be_on_it() {
    let [healthy, unlucky] = [(); 2].map(|()| Bystander::start());
    let four = gpu(0, &[(healthy.pid(), 1, 50)])
        + &gpu(0, &[]).repeat(2)
        + &gpu(0, &[(unlucky.pid(), 1, 50)]);
    let bench = Bench::start(&(four + &fault("nvmlDevice*", "{ return = 15 }", "gpu = 3")));
    bench.settle();
    let [healthy, unlucky] = [healthy, unlucky].map(|it| bench.attach(pids(&[&it])).finish());
    assert!(sm(&healthy) == Some(50) && !says(&healthy, "GPU 3"), "{healthy:?}");
    let measured = healthy.usage.coverage * healthy.elapsed_seconds;
    assert!((measured - healthy.usage.sm_measured_seconds).abs() < 0.001, "{healthy:?}");
    assert!(unlucky.usage == Default::default() && says(&unlucky, "GPU 3"), "{unlucky:?}");
}

#[test]
fn an_orphan_from_before_the_tree_was_attached_makes_its_use_unknown() {
    let mut shell = Command::new("setsid");
    shell.args(["sh", "-c", "exec 3<&0; (cat <&3 >/dev/null & echo $!); read x"]);
    let mut root = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(root.stdout.take().unwrap()).lines().next();
    let orphan: u32 = line.unwrap().unwrap().parse().unwrap();
    let session = |pid| gpu_sampler_os::procfs::stat(pid).unwrap().unwrap().session;
    until("its adoption", || (session(state_and_parent(orphan)?.1) != root.id()).then_some(()));

    let totals =
        Bench::start(&gpu(0, &[(orphan, 1, 50)])).attach(Members::Tree(root.id())).finish();
    assert!(totals.usage == Default::default() && says(&totals, "orphan"), "{totals:?}");
    root.wait().unwrap();
}

/// DataDog/datadog-agent#53443
#[test]
fn a_process_in_no_list_is_charged_its_rows_and_its_memory_is_unknown() {
    let process = Bystander::start();
    let bench = Bench::start(&format!(
        "[[gpu]]\nextra_rows = [{{ pid = {}, sm_percent = 90 }}]",
        process.pid()
    ));
    let totals = bench.attach(pids(&[&process])).finish();
    assert_eq!((sm(&totals), totals.usage.memory_peak_bytes), (Some(90), None));
}

/// guilbaults/slurm-job-exporter#55
#[test]
fn a_board_with_slices_that_cannot_be_seen_is_shared() {
    let process = Bystander::start();
    for forbidden in [false, true] {
        let bench = Bench::start(&format!(
            "[[gpu]]\nslice = [{{ index = 0 }}, {{ index = 1, forbidden = {forbidden} }}]
             process = [{{ pid = {}, slice = 0, memory_bytes = 1 }}]",
            process.pid()
        ));
        assert_eq!(bench.attach(pids(&[&process])).finish().gpus[0].shared, forbidden);
    }
}

/// NVIDIA/go-nvml#57
#[test]
fn a_slices_old_name_gives_the_job_its_parent() {
    let scenario = "[[gpu]]\n[[gpu]]\nslice = [{ index = 0 }]";
    let node = Node::new(scenario);
    let job =
        Job::start(&node, "read x", &[("CUDA_VISIBLE_DEVICES", &format!("MIG-{}/2/0", uuid(1)))]);
    job.see(scenario);
    let (report, ran) = job.finish();
    assert!(
        report["gpus"][0]["uuid"] == uuid(1) && !ran.stderr.contains("cannot be tied"),
        "{ran:?}"
    );
}

#[test]
fn a_plain_index_is_no_problem_once_the_job_is_seen_on_one_gpu() {
    let scenario = "[[gpu]]\n".to_owned() + &crate::run::gpu(0, &holds("\"job\"", 1, ""));
    let node = Node::new(&scenario);
    let job = Job::start(&node, "read x", &[("CUDA_VISIBLE_DEVICES", "1")]);
    job.see(&scenario);
    let (report, ran) = job.finish();
    assert!(
        report["gpus"][0]["uuid"] == uuid(1) && !ran.stderr.contains("cannot be tied"),
        "{ran:?}"
    );
}

#[test]
fn run_around_a_launcher_says_that_it_cannot_see_the_work() {
    let (node, worker) = (Node::new("[[gpu]]"), Bystander::start());
    symlink("/bin/cat", node.path("srun")).unwrap();
    let mut job = Job::start(&node, "exec 3<&0; ./srun <&3 & echo; wait", &[]);
    job.line();
    // It looks at its descendants once a second.
    (0..8).for_each(|_| job.see(&gpu(0, &[(worker.pid(), 10, 80)])));
    let (report, ran) = job.finish();
    assert_eq!(
        json!(["coverage", "sm_seconds", "memory_peak_bytes"].map(|key| &report[key])),
        json!([0.0, null, null])
    );
    let said = ran.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        said.contains("`srun ... gpu-sampler run -- PROGRAM`") && !said.contains("No GPU was used"),
        "{said}"
    );
}

#[test]
fn run_leaves_no_orphan() {
    let node = Node::new("[[gpu]]");
    // As the first process, perl reaps nothing, and so is left with whatever is orphaned.
    let script =
        r#"exec perl -e 'system(@ARGV); exec "cat", "/proc/1/task/1/children"' "$0" run -- true"#;
    if let Some(ran) = node.in_pid_namespace(script) {
        assert_eq!((ran.code, &*ran.stdout), (Some(0), ""), "{ran:?}");
    }
}

#[test]
fn a_tree_that_is_attached_twice_has_all_its_energy_each_time_and_a_rival_takes_half() {
    let ([own, rival], bench) = ([(); 2].map(|()| Bystander::start()), Bench::start(&gpu(0, &[])));
    let (alone, both) = ([(own.pid(), 1, 50)], [(own.pid(), 1, 50), (rival.pid(), 1, 50)]);
    let members =
        [Members::Tree(own.pid()), Members::Tree(own.pid()), pids(&[&own]), pids(&[&rival])];
    let jobs = members.map(|members| bench.attach(members));
    for (joules, processes) in [(0, &alone[..]), (100, &alone), (100, &both), (160, &both)] {
        bench.change(&gpu(joules, processes));
    }
    let shares = jobs.map(|job| job.finish().usage.energy_measured_joules.map(f64::round));
    assert_eq!(shares, [130.0, 130.0, 130.0, 30.0].map(Some));
}

#[test]
fn where_the_drivers_pids_are_not_ours_a_commands_figures_are_unknown_beside_the_devices() {
    let of_host = holds(4_000_000, 40, "sm_percent = 83");
    let node = Node::new(&format!("[[gpu]]\nprocess = [{of_host}]"));
    let job = Job::start(&node, "read x", &[]);
    (0..10).for_each(|_| job.see(&format!("[[gpu]]\nprocess = [{of_host}]")));
    let (report, _) = job.finish();
    for key in ["sm_mean_percent", "memory_peak_bytes", "idle_seconds"] {
        assert!(report[key].is_null(), "{key}: {report}");
    }
    assert_eq!(report["device_sm_mean_percent"], 83.0, "{report}");
    assert!(number(&report, "device_memory_peak_bytes") >= (40_u64 << 30) as f64);
}
