//! What the header promises of every call, and what the library shows to a linker.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use gpu_sampler_tests::{Node, Ran, manual, truth};

use crate::{compile, library, repository, succeed};

#[track_caller]
fn holds(program: &str, promise: &str) {
    let node = Node::new(&truth::scenario(1));
    let program = compile(&node, &format!("tests/c_api/programs/{program}.c"));
    let ran = Ran::of(node.command(program).arg(promise));
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (Some(0), "", ""));
    node.assert_nothing_left();
}

#[test]
fn a_bad_option_is_named_with_its_remedy() {
    holds("contract", "bad_options");
}

#[test]
fn a_bad_argument_gives_a_code_and_a_message() {
    holds("contract", "bad_arguments");
}

#[test]
fn energy_is_split_by_the_rule() {
    holds("contract", "energy_parts");
}

#[test]
fn older_and_newer_structs_get_exactly_their_size() {
    holds("contract", "growth");
}

#[test]
fn threads_share_handles_and_keep_their_own_errors() {
    holds("contract", "threads");
}

#[test]
fn a_forked_copy_neither_waits_nor_ends_the_sampler() {
    holds("contract", "forked_copy");
}

#[test]
fn a_log_callback_is_called_until_it_is_replaced() {
    holds("contract", "logging");
}

#[test]
fn c_has_all_that_rust_has() {
    let gpu = "[[gpu]]\nuuid = 'GPU-a'\nmemory_used_bytes = 700\ntemperature_celsius = 88\nthrottle_bits = 0x24\n";
    let node = Node::new(
        &(gpu.to_owned() + &truth::fault("*PowerUsage", r#""segfault""#, "after = 1, times = 1")),
    );
    let ran = Ran::of(&mut node.command(compile(&node, "tests/c_api/programs/newer.c")));
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
}

#[test]
fn sampling_goes_on_after_dlclose() {
    holds("unload", "");
}

#[test]
fn the_library_has_a_soname_and_is_never_unloaded() {
    let dynamic = succeed(Command::new("readelf").arg("--dynamic").arg(library()));
    assert!(dynamic.contains("[libgpu_sampler.so.0]") && dynamic.contains("NODELETE"), "{dynamic}");
}

#[test]
fn the_library_exports_the_headers_functions_and_nothing_else() {
    let header = fs::read_to_string(repository("client/capi/include/gpu_sampler.h")).unwrap();
    let before_brackets = header.split('(').filter_map(|text| text.rsplit([' ', '*']).next());
    let declared: BTreeSet<_> =
        before_brackets.filter(|w| w.starts_with("gpu_sampler_") && !w.ends_with(')')).collect();
    let symbols = succeed(Command::new("nm").args(["-D", "--defined-only"]).arg(library()));
    let exported: BTreeSet<_> = symbols.lines().filter_map(|l| l.rsplit(' ').next()).collect();
    assert!(exported.contains("gpu_sampler_start"));
    assert_eq!(exported, declared);
}

#[test]
fn the_manuals_example_reads_a_sample() {
    let node = Node::new(&truth::scenario(1));
    let wait = "gpu_sampler_wait(monitor, 0, 60000, &reading); gpu_sampler_reading_free(reading);";
    // The example ignores the environment, so the node's settings become options.
    let (binary, library) = (node.sampler(), node.library());
    let options = format!(
        r#"{{"run_dir=.", "binary={}", "library={}", "#,
        binary.display(),
        library.display()
    );
    let example = manual::blocks("c")[0].replace("/* At each poll: */", wait);
    let example = example.replacen('{', &options, 1).replace("options, 2", "options, 5");
    let headers = "#include <inttypes.h>\n#include <stdio.h>\n#include <gpu_sampler.h>";
    fs::write(node.path("example.c"), format!("{headers}\nint main(void) {{\n{example}}}\n"))
        .unwrap();
    let program = compile(&node, node.path("example.c").to_str().unwrap());
    assert_eq!(
        succeed(&mut node.command(program)),
        format!("{} holds 359350272 bytes\n", truth::uuid(0))
    );
    node.assert_nothing_left();
}
