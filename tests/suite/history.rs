//! The history loses nothing and counts nothing twice, whatever happens to a sweep.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::{Command, Stdio};

use gpu_sampler_tests::Ran;
use gpu_sampler_tests::manual::root;
use gpu_sampler_tests::records::{record, store, with};
use gpu_sampler_tests::site::Site;
use serde_json::{Value, json};

const FILE: &str = "history/2026-12.0000.parquet";
const REMOVE: [(&str, &str); 1] = [("KEEP_RECORDS", "1h")];

fn answers(site: &Site) -> Value {
    json!([site.run("report --by job --json").json(), site.run("job 1 --json").json()])
}

/// One record is in the history, and three are new, of which one is from another month.
fn half_swept() -> Site {
    let site = Site::with(&[record(1, "alice", "n1", &[50, 10])]);
    assert_eq!(site.run("sweep").code, Some(0));
    let older = json!({ "started": "2026-10-01T00:00:00Z", "time": "2026-10-01T01:00:00Z" });
    for new in [
        record(2, "bob", "n1", &[9]),
        record(3000, "bob", "n2", &[70]),
        with(record(4, "eve", "n1", &[0]), older),
    ] {
        store(&site.folder(), &new);
    }
    site
}

#[test]
fn a_sweep_that_is_killed_or_finds_the_disk_full_at_any_step_changes_no_answer() {
    let tools = Site::with(&[]);
    let library = tools.0.path("cut_off.so");
    let built = Ran::of(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .arg(&library)
            .arg(root().join("tests/suite/cut_off.c")),
    );
    assert_eq!(built.code, Some(0), "{built:?}");
    let truth = answers(&half_swept());
    for fault in ["KILLED", "DISK_FULL"] {
        for step in 1.. {
            let site = half_swept();
            let mut sweep = site.command("sweep");
            sweep
                .env("GPU_SAMPLER_KEEP_RECORDS", "1h")
                .env("LD_PRELOAD", &library)
                .env("CUT_AT", step.to_string());
            let ran = Ran::of(sweep.env(fault, "1"));
            assert_eq!(answers(&site), truth, "{fault} at {step}");
            assert_eq!(site.run_with("sweep", &REMOVE).code, Some(0));
            assert_eq!(answers(&site), truth, "after {fault} at {step}");
            if ran.code == Some(0) {
                assert!(
                    step > 20 && !site.folder().join("jobs/0").exists(),
                    "{fault} ends at {step}"
                );
                break;
            }
        }
    }
}

#[test]
fn sweeps_that_overlap_change_no_answer_even_from_two_hosts() {
    let site = half_swept();
    let truth = answers(&site);
    let start = |host: usize| {
        let mut sweep = site.command("sweep");
        sweep
            .env("GPU_SAMPLER_STATE_DIR", site.0.path(&format!("state{}", host % 2)))
            .env("GPU_SAMPLER_KEEP_RECORDS", "1h");
        sweep.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    let sweeps: Vec<_> = (0..6).map(start).collect();
    assert_eq!(answers(&site), truth);
    sweeps.into_iter().for_each(|mut sweep| _ = sweep.wait());
    assert_eq!(answers(&site), truth);
}

#[test]
fn a_damaged_or_missing_file_is_an_error_and_never_a_smaller_bill() {
    let site = half_swept();
    let (file, truth) = (site.folder().join(FILE), site.run("report --by gpu --json").json());
    let earlier = fs::read(&file).unwrap();
    site.run_with("sweep", &REMOVE);
    let whole = fs::read(&file).unwrap();
    let flipped = (0..whole.len()).step_by(53).map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 1 << (at % 8);
        (bytes, false)
    });
    let mut refused = 0;
    for (bytes, must_fail) in flipped.chain([
        (whole[..whole.len() / 2].into(), true),
        (Vec::new(), true),
        (earlier, true),
    ]) {
        fs::write(&file, bytes).unwrap();
        let ran = site.run("report --by gpu --json");
        let is_refused = ran.code == Some(1) && ran.stdout.is_empty() && ran.stderr.contains(FILE);
        assert!(is_refused || (!must_fail && ran.json() == truth), "{ran:?}");
        refused += usize::from(is_refused);
    }
    assert!(refused > 20);
    fs::remove_file(&file).unwrap();
    for command in ["report", "sweep", "job 1"] {
        let ran = site.run(command);
        assert!(ran.code > Some(0) && ran.stderr.contains("is missing"), "{ran:?}");
    }
}

#[test]
fn only_what_the_history_holds_byte_for_byte_is_removed_and_only_on_request() {
    let site = half_swept();
    let recent = store(
        &site.folder(),
        &with(record(5, "bob", "n1", &[1]), json!({ "time": jiff::Timestamp::now() })),
    );
    let files = || fs::read_dir(site.folder().join("jobs/0")).unwrap().count();
    site.run("sweep");
    site.run_with("sweep --dry-run", &REMOVE);
    assert_eq!(files(), 4);
    let edited = store(&site.folder(), &record(2, "bob", "n1", &[99]));
    site.run_with("sweep", &REMOVE);
    assert!(files() == 2 && edited.exists() && recent.exists());
    assert_eq!(site.run_with("sweep", &[("KEEP_RECORDS", "6m")]).code, Some(2));
}

#[test]
fn a_sweep_follows_no_link_and_keeps_private_records_private() {
    let (site, outside) =
        (Site::with(&[]), Site::with(&[record(1, "a", "n1", &[1]), record(2000, "b", "n1", &[1])]));
    let private = store(&site.folder(), &record(3, "alice", "n1", &[1]));
    fs::set_permissions(private, fs::Permissions::from_mode(0o600)).unwrap();
    for name in ["jobs/2", "jobs/0/1.n1.1796083200.0.json"] {
        symlink(outside.folder().join(name), site.folder().join(name)).unwrap();
    }
    site.run_with("sweep", &REMOVE);
    assert_eq!(site.rows("--by job", &["job_id"]), json!([["3"]]));
    assert_eq!(outside.rows("", &["jobs"]), json!([[1], [1]]));
    assert_eq!(
        site.folder().join("history/2026-12.1000.0000.parquet").metadata().unwrap().mode() & 0o027,
        0
    );

    symlink(outside.folder(), outside.folder().join("history")).unwrap();
    assert_eq!(outside.run("sweep").code, Some(1));
    assert_eq!(fs::read_dir(outside.folder()).unwrap().count(), 2);
}

#[test]
fn the_released_records_and_the_first_history_of_them_tell_the_same() {
    let [of_records, of_history] = ["jobs", "history"].map(|name| {
        let site = Site::with(&[]);
        Ran::of(
            Command::new("cp")
                .arg("-r")
                .arg(root().join("tests/suite/released/of-jobs").join(name))
                .arg(site.folder()),
        );
        answers(&site)
    });
    assert_eq!(of_records, of_history);
    assert_eq!(
        (&of_history[0]["total"]["jobs"], &of_history[1]["memory_peak_bytes"]),
        (&json!(2), &json!(8_u64 << 30))
    );
}
