//! Jobs whose totals are known in advance, through a monitor and real processes.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::{fs, os::unix::fs::symlink, time::Duration};

use gpu_sampler_client::{EnergyMethod, Job, Members, Monitor, ProblemKind, State, Totals};
use gpu_sampler_tests::truth::{fault, uuid};
use gpu_sampler_tests::{Bystander, Node, PATIENCE, until};

const GIB: u64 = 1 << 30;

/// A GPU whose only energy is what its counter is set to. Each process is a pid, its GiB and its SM use.
pub fn gpu(joules: u64, processes: &[(u32, u64, u32)]) -> String {
    let process = |(pid, gib, sm): &(u32, u64, u32)| {
        format!("{{ pid = {pid}, memory_bytes = {}, sm_percent = {sm} }},", gib * GIB)
    };
    format!(
        "[[gpu]]\npower_milliwatts = 0\nenergy_millijoules = {}\nprocess = [{}]\n",
        joules * 1000,
        processes.iter().map(process).collect::<String>()
    )
}

pub struct Bench {
    pub monitor: Monitor,
    pub node: Node,
}

impl Bench {
    pub fn start(scenario: &str) -> Self {
        let node = Node::new(scenario);
        let client = node.builder().interval(Duration::from_millis(100)).build().unwrap();
        Self { monitor: Monitor::start(client).unwrap(), node }
    }

    pub fn attach(&self, members: Members) -> Job {
        let job = self.monitor.attach(members).unwrap();
        self.settle();
        job
    }

    /// A job that was given GPU 0, and is told so before any sample of it is booked.
    fn attach_given(&self, process: &Bystander) -> Job {
        fs::write(self.node.path("off"), "").unwrap();
        self.settle();
        let job = self.monitor.attach(pids(&[process])).unwrap();
        job.set_gpus([uuid(0)]);
        fs::remove_file(self.node.path("off")).unwrap();
        self.settle();
        job
    }

    pub fn change(&self, scenario: &str) {
        self.node.rewrite(scenario);
        self.settle();
    }

    /// Until a sample has both begun and been booked.
    pub fn settle(&self) {
        self.monitor.wait(self.monitor.latest().number() + 1, PATIENCE);
    }
}

pub fn pids(processes: &[&Bystander]) -> Members {
    Members::Pids(processes.iter().map(|process| process.pid()).collect())
}

fn peaks(totals: &Totals) -> Vec<u64> {
    totals.gpus.iter().map(|gpu| gpu.usage.memory_peak_bytes.unwrap() / GIB).collect()
}

pub fn sm(totals: &Totals) -> Option<u32> {
    totals.usage.sm_mean_percent.map(|percent| percent.round() as u32)
}

/// Over the time that was measured.
pub fn watts(totals: &Totals) -> f64 {
    (totals.usage.energy_joules.unwrap() / (totals.elapsed_seconds * totals.usage.coverage)).round()
}

/// Slurm ticket 20113
#[test]
fn several_gpus_a_stranger_and_a_counter_reset() {
    let [a, b, stranger] = [(); 3].map(|()| Bystander::start());
    let step = |joules: [u64; 2], gib: [u64; 2]| {
        gpu(joules[0], &[(a.pid(), gib[0], 30), (b.pid(), 1, 10), (stranger.pid(), 40, 55)])
            + &gpu(joules[1], &[(a.pid(), gib[1], 70)])
            + &gpu(7, &[])
    };
    let bench = Bench::start(&step([1000, 500], [8, 1]));
    let (job, other) = (bench.attach(pids(&[&a, &b])), bench.attach(pids(&[&stranger])));
    job.set_gpus([uuid(0), uuid(2)]);
    bench.change(&step([1200, 600], [2, 6]));
    bench.change(&step([50, 700], [2, 2]));

    let totals = job.finish();
    assert_eq!(
        (totals.usage.memory_peak_bytes, peaks(&totals), sm(&totals)),
        (Some(10 * GIB), vec![9, 6, 0], Some(110))
    );
    let each: Vec<_> = totals
        .gpus
        .iter()
        .map(|gpu| (gpu.usage.energy_joules.unwrap(), gpu.shared, gpu.used))
        .collect();
    assert_eq!(each, [(250.0, true, true), (200.0, false, true), (0.0, false, false)]);
    assert_eq!(
        (totals.usage.energy_joules, totals.gpus[0].energy_method),
        (Some(450.0), Some(EnergyMethod::Counter))
    );
    assert!(
        totals.gpus[2].usage.idle_seconds > Some(0.0) && totals.usage.idle_seconds == Some(0.0)
    );
    assert_eq!(job.totals(), totals);

    bench.change(&step([60, 700], [2, 2]));
    let other = other.finish();
    assert_eq!(
        (peaks(&other), sm(&other), other.usage.energy_joules),
        (vec![40], Some(55), Some(260.0))
    );
    assert_eq!(bench.monitor.latest().status().starts, 1);
}

#[test]
fn a_crash_halfway_halves_coverage_and_leaves_the_means() {
    let process = Bystander::start();
    let healthy = gpu(0, &[(process.pid(), 3, 80)]);
    let bench = Bench::start(&healthy);
    let job = bench.attach(pids(&[&process]));
    until("some time to be measured", || {
        (job.totals().usage.sm_measured_seconds > 1.0).then_some(())
    });
    bench.node.rewrite(&(healthy + &fault("*GetCount*", r#""segfault""#, "")));
    until("the client to give up", || {
        (bench.monitor.latest().status().state == State::Disabled).then_some(())
    });
    let measured = job.totals().usage.sm_measured_seconds;
    until("as long again", || (job.totals().elapsed_seconds > 2.0 * measured).then_some(()));

    let totals = job.finish();
    assert!(
        totals.usage.coverage <= 0.5
            && (totals.usage.coverage * totals.elapsed_seconds - measured).abs() < 0.001
    );
    assert_eq!(
        (sm(&totals), totals.usage.memory_mean_bytes, totals.usage.idle_seconds),
        (Some(80), Some(3 * GIB), Some(0.0))
    );
    assert!(totals.problems.iter().any(|problem| problem.kind == ProblemKind::Crash));
    bench.monitor.wait(u64::MAX, PATIENCE);
    assert_eq!(bench.attach(pids(&[&process])).finish().problems[0].kind, ProblemKind::Disabled);
}

/// LSSI-ETH/plmfit#40, NVIDIA/nvidia-container-toolkit#48, and Slurm's "gres count underflow"
#[test]
fn totals_survive_a_respawn_lost_access_and_gpus_that_come_and_go() {
    let process = Bystander::start();
    let on = |joules, gib| gpu(joules, &[(process.pid(), gib, 50)]);
    let bench = Bench::start(&(on(100, 1) + &on(100, 4)));
    let job = bench.attach(pids(&[&process]));
    bench.change(&(on(110, 1) + &on(120, 4)));
    bench.change(&(on(120, 1) + &on(130, 9) + &fault("nvmlDevice*", "{ return = 15 }", "gpu = 1")));
    bench.change(&(on(130, 1) + &fault("nvmlDeviceGetCount*", "{ return = 999 }", "")));
    bench.node.rewrite(&on(140, 2));
    until("a new sampler", || bench.monitor.latest().error().is_none().then_some(()));
    bench.settle();
    let totals = job.finish();
    assert_eq!(
        (peaks(&totals), totals.usage.energy_joules, sm(&totals)),
        (vec![2, 4], Some(60.0), Some(100))
    );
    let kinds: Vec<_> = totals.problems.iter().map(|problem| problem.kind).collect();
    assert!(
        totals.usage.coverage < 1.0
            && kinds.contains(&ProblemKind::GpuLost)
            && kinds.contains(&ProblemKind::DriverError)
    );
}

#[test]
fn without_a_counter_energy_comes_from_power() {
    let process = Bystander::start();
    let bench = Bench::start(
        &(gpu(0, &[(process.pid(), 1, 1)]).replace("watts = 0", "watts = 70000")
            + &fault("*Energy*", "{ return = 3 }", "")),
    );
    let job = bench.attach(pids(&[&process]));
    bench.settle();
    let totals = job.finish();
    assert_eq!(totals.gpus[0].energy_method, Some(EnergyMethod::Power));
    assert_eq!(watts(&totals), 70.0);
}

/// Syllo/nvtop#256
#[test]
fn mig_with_holes_gives_memory_energy_once_and_no_idleness() {
    let (ours, theirs) = (Bystander::start(), Bystander::start());
    let layout = |joules: u64| {
        let (ours, theirs, energy) = (ours.pid(), theirs.pid(), joules * 1000);
        format!(
            "[[gpu]]\npower_milliwatts = 0\nenergy_millijoules = {energy}\nslice = [{{ index = 1, uuid = \"MIG-a\" }}, {{ index = 3 }}, {{ index = 6 }}]
             process = [{{ pid = {ours}, slice = 1, memory_bytes = {GIB} }}, {{ pid = {ours}, slice = 6, memory_bytes = {GIB} }},
                        {{ pid = {theirs}, slice = 3, memory_bytes = {GIB} }}]"
        )
    };
    let bench = Bench::start(&layout(10));
    let job = bench.attach(pids(&[&ours]));
    job.set_gpus(["MIG-a"]);
    bench.change(&layout(40));
    let totals = job.finish();
    assert_eq!(
        (peaks(&totals), totals.usage.energy_joules, totals.gpus[0].shared),
        (vec![2], Some(30.0), true)
    );
    assert_eq!(
        (sm(&totals), totals.usage.idle_seconds, &totals.gpus[0].uuid),
        (None, None, &uuid(0))
    );
}

/// NVIDIA/dcgm-exporter#478, and Slurm's MPS on several GPUs
#[test]
fn mps_clients_are_charged_their_own_and_nobody_the_servers() {
    let bench = Bench::start("[[gpu]]");
    symlink("/bin/sh", bench.node.path("nvidia-cuda-mps-server")).unwrap();
    let [server0, server1] = [(); 2]
        .map(|()| Bystander::of(&mut Command::new(bench.node.path("nvidia-cuda-mps-server"))));
    let [a, b] = [(); 2].map(|()| Bystander::start());
    let gpu = |server: &Bystander, clients: &[(&Bystander, u64)]| {
        let client = |(process, gib): &(&Bystander, u64)| {
            format!(
                ", {{ pid = {}, memory_bytes = {}, kinds = [\"mps\", \"compute\"] }}",
                process.pid(),
                gib * GIB
            )
        };
        let clients: String = clients.iter().map(client).collect();
        format!(
            "[[gpu]]\nprocess = [{{ pid = {}, memory_bytes = {}, sm_percent = 90 }}{clients}]\n",
            server.pid(),
            30 * GIB
        )
    };
    bench.change(&(gpu(&server0, &[(&a, 4), (&b, 2)]) + &gpu(&server1, &[(&b, 1)])));
    // The first job has started the servers itself.
    let [first, second] = [pids(&[&a, &server0, &server1]), pids(&[&b])]
        .map(|members| bench.attach(members).finish());
    assert_eq!(
        (peaks(&first), sm(&first), peaks(&second), sm(&second)),
        (vec![4], None, vec![2, 1], None)
    );
    assert_eq!(second.gpus.iter().map(|gpu| gpu.shared).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_tree_is_its_root_and_descendants() {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", "sh -c 'echo $$; read x'; true"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let (mut root, stranger) = (shell.spawn().unwrap(), Bystander::start());
    let child = BufReader::new(root.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap()
        .parse()
        .unwrap();
    let bench = Bench::start(&gpu(
        0,
        &[(root.id(), 1, 0), (child, 2, 0), (stranger.pid(), 4, 0), (1, 8, 0)],
    ));
    assert_eq!(peaks(&bench.attach(Members::Tree(root.id())).finish()), [3]);
    root.wait().unwrap();
}

#[test]
fn a_cgroup_counts_with_its_children() {
    let [a, b, stranger] = [(); 3].map(|()| Bystander::start());
    let bench = Bench::start(&gpu(0, &[(a.pid(), 1, 0), (b.pid(), 2, 0), (stranger.pid(), 4, 0)]));
    // Real hierarchies, v1 and v2, where we may make one; a folder laid out alike in any case.
    let name = format!("gpu-sampler-job-{}", std::process::id());
    let real = ["/sys/fs/cgroup/pids", "/sys/fs/cgroup/unified", "/sys/fs/cgroup"]
        .map(std::path::PathBuf::from);
    let real = real.into_iter().filter(|root| root.join("cgroup.procs").exists());
    for root in real.chain([bench.node.path("")]) {
        let (outer, inner) = (root.join(&name), root.join(&name).join("step"));
        if fs::create_dir_all(&inner).is_err() {
            continue;
        }
        let place = |folder: &std::path::Path, process: &Bystander| {
            fs::write(folder.join("cgroup.procs"), process.pid().to_string())
        };
        let totals = place(&outer, &a)
            .and(place(&inner, &b))
            .map(|()| bench.attach(Members::Cgroup(outer.clone())).finish());
        let _ = (place(&root, &a), place(&root, &b), fs::remove_dir(inner), fs::remove_dir(&outer));
        assert_eq!(peaks(&totals.unwrap()), [3], "{root:?}");
    }
}

#[test]
fn what_cannot_be_seen_is_not_idleness() {
    let process = Bystander::start();
    let hidden =
        "[[gpu]]\nutilization_percent = 90\nextra_rows = [{ pid = 645400, sm_percent = 90 }]"
            .to_owned();
    let refusing =
        |call, code| format!("[[gpu]]\n{}", fault(call, &format!("{{ return = {code} }}"), ""));
    for (scenario, words) in [
        (hidden, "645400"),
        (refusing("*Handle*", 4), "no permission"),
        (refusing("*Processes*", 3), "does not list"),
    ] {
        let totals = Bench::start(&scenario).attach_given(&process).finish();
        assert_eq!((sm(&totals), totals.usage.idle_seconds), (None, None), "{scenario}");
        assert!(
            totals.problems.iter().any(|problem| problem.message.contains(words)),
            "{totals:?}"
        );
    }
}

#[test]
fn a_job_that_ended_before_its_first_sample_is_unmeasured() {
    let gate = tempfile::tempdir().unwrap();
    let gate = gate.path().join("gate");
    assert!(Command::new("mkfifo").arg(&gate).status().unwrap().success());
    let bench = Bench::start(&format!(
        "[[gpu]]\n{}",
        fault("nvmlInit*", &format!("{{ block-on = {gate:?} }}"), "")
    ));
    let job = bench.monitor.attach(pids(&[&Bystander::start()])).unwrap();
    fs::write(gate, "").unwrap();
    bench.settle();
    assert_eq!(job.finish().usage, gpu_sampler_client::Usage::default());
}

#[test]
fn a_job_that_does_not_exist_is_refused() {
    let bench = Bench::start("[[gpu]]");
    let refusal = |members| bench.monitor.attach(members).unwrap_err().to_string();
    assert!(refusal(Members::Pids(vec![1, u32::MAX])).contains("no process 4294967295"));
    assert!(refusal(Members::Cgroup("/tmp".into())).contains("/sys/fs/cgroup"));
}
