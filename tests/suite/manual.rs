//! The manual's examples run, its messages exist and its links lead somewhere.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use gpu_sampler_tests::manual::{blocks, pages, root};
use gpu_sampler_tests::{Node, Ran, built};

use crate::record::Step;

/// Headings, keys and prose. Figures and their units vary.
fn words(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphabetic() && c != '_')
        .filter(|word| word.len() > 3)
        .collect()
}

#[test]
fn commands_print_what_the_manual_shows() {
    let mut step = Step::start(&[]);
    step.await_figures();
    let mut count = 0;
    for block in blocks("console") {
        for (command, shown) in block.split("$ ").filter_map(|part| part.split_once('\n')) {
            let ours = ["cargo run --release -- ", "target/release/gpu-sampler ", "gpu-sampler "];
            let arguments = ours.iter().find_map(|program| command.strip_prefix(program));
            let Some(arguments) =
                arguments.filter(|them| them.contains("--simulate") || *them == "status")
            else {
                continue;
            };
            let ran = step.node.run(arguments);
            let printed = ran.stdout + &ran.stderr;
            let missing = &words(shown) - &words(&printed);
            assert!(
                ran.code == Some(0) && missing.is_empty(),
                "{command}: no {missing:?} in {printed}"
            );
            count += 1;
        }
    }
    assert!(count >= 2);
}

#[test]
fn the_scenario_does_what_it_says() {
    let ran = Node::new(&blocks("toml")[0]).run("--once --json");
    assert_eq!(
        (ran.code, ran.json()["gpus"][1]["status"].as_str()),
        (Some(1), Some("quarantined"))
    );
}

#[test]
fn the_rust_examples_are_parts_of_a_program_that_works() {
    let unindented = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let program = unindented(include_str!("../../client/examples/tour.rs"));
    for block in blocks("rust") {
        assert!(program.contains(&unindented(&block)), "not in tour.rs: {block}");
    }
    let ran = Ran::of(&mut Node::builtin("healthy").command(built("tour-twin")));
    let expected = ["2 GPUs from simulated", "Some(34896609280) bytes", "coverage"];
    assert!(
        ran.code == Some(0) && expected.iter().all(|part| ran.stdout.contains(part)),
        "{ran:?}"
    );
}

/// All the Rust below `path`.
fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(files) => files.map(|file| source(&file.unwrap().path())).collect(),
        Err(_) if path.extension() == Some("rs".as_ref()) => fs::read_to_string(path).unwrap(),
        Err(_) => String::new(),
    }
}

#[test]
fn each_message_to_troubleshoot_is_one_of_ours() {
    let ours =
        ["client", "protocol", "sampler"].map(|folder| source(&root().join(folder))).concat();
    let page = include_str!("../../docs/troubleshooting.md");
    let cells = page.lines().filter_map(|row| row.strip_prefix("| `")?.split("` | ").next());
    let messages: Vec<_> = cells.flat_map(|cell| cell.split("`, `")).collect();
    let unknown: Vec<_> = messages.iter().filter(|message| !ours.contains(**message)).collect();
    assert!(messages.len() > 20 && unknown.is_empty(), "{unknown:?}");
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept = heading.trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let mut headings = text.lines().filter(|line| line.starts_with('#'));
            let is_found = wanted.is_empty()
                || headings.any(|line| anchor(line.trim_start_matches('#')) == wanted);
            if !target.exists() || !is_found {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
