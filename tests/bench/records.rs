//! `job` and `report` over a large folder, and the size of a record.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use gpu_sampler_tests::job::Job;
use gpu_sampler_tests::{Node, Ran, records};

use crate::table::{Figure, at_most, side_by_side, time, within};

/// Jobs of two GPUs, by 100 users.
fn folder(node: &Node, name: &str, count: u32) -> std::path::PathBuf {
    for id in 0..count {
        records::store(
            &node.path(name),
            &records::record(id, &format!("u{}", id % 100), "n1", &[80, 10]),
        );
    }
    node.path(name)
}

fn command(node: &Node, arguments: &str, folder: &Path) -> Command {
    let mut command = node.command(node.sampler());
    command.args(arguments.split(' ')).arg("--report-dir").arg(folder).stdout(Stdio::null());
    command
}

fn read_every_file(folder: &Path) {
    for thousand in fs::read_dir(folder.join("jobs")).unwrap() {
        for file in fs::read_dir(thousand.unwrap().path()).unwrap() {
            fs::read(file.unwrap().path()).unwrap();
        }
    }
}

fn peak_memory(node: &Node, folder: &Path) -> Figure {
    let mut command = node.command("/usr/bin/time");
    command.arg("--format=%M").arg(node.sampler()).args(["report", "--by=user", "--report-dir"]);
    Figure::of(Ran::of(command.arg(folder)).stderr.trim().parse().unwrap(), "KiB")
}

pub fn all() {
    let node = crate::node(1, 0, "");
    let (small, large) = (folder(&node, "small", 10_000), folder(&node, "large", 100_000));
    let run =
        |arguments| time(|| assert!(command(&node, arguments, &large).status().unwrap().success()));
    within(
        3.0,
        "`report` over 100,000 records, against reading those files",
        side_by_side(7, || run("report --by user"), || time(|| read_every_file(&large))),
    );
    within(
        1.1,
        "The same, against 10,000: peak memory",
        (peak_memory(&node, &large), peak_memory(&node, &small)),
    );

    // Links spare the machine 4 GB. `job` opens none of them.
    for id in 100_000..1_000_000 {
        let link = records::path(&large, id, "n1");
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        fs::hard_link(records::path(&large, id % 100_000, "n1"), link).unwrap();
    }
    let slowest = (0..21).map(|_| run("job 54321")).max().unwrap();
    at_most(
        100,
        "`job` among a million records: the slowest of 21",
        slowest.as_millis() as u64,
        "ms",
    );

    let node = Node::new("[[gpu]]\nuuid = 'GPU-a'");
    let job = Job::new(&node, 1, &["GPU-a"]);
    // Without a step the job would count as possibly over, and its record would hold a gap.
    let _step = job.step();
    let job = job.begin();
    // Its timeline is at its longest just before 8 s, and before each doubling of that.
    let size_at = |seconds: f64| {
        let record =
            job.until("that age", |record| record["elapsed_seconds"].as_f64() > Some(seconds));
        assert!(record["coverage"].as_f64() > Some(0.9), "{record}");
        Figure::of(record.to_string().len() as u64, "bytes")
    };
    let (young, old) = (size_at(7.0), size_at(56.0));
    within(1.1, "The record of a job of 56 s, against 7 s", (old, young));
    job.end();
}
