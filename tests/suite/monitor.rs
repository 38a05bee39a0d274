//! Sampling in the background.

use std::{fs, time::Duration};

use gpu_sampler_client::{Error, Monitor, State};
use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::{self, fault};
use gpu_sampler_tests::{Node, PATIENCE, until};

fn start(node: &Node) -> Monitor {
    // Deadlines that no test could sit out, so that a wait for the driver would show.
    let hour = Duration::from_secs(3600);
    let builder =
        node.builder().interval(Duration::from_millis(100)).timeout(hour).start_timeout(hour);
    Monitor::start(builder.build().unwrap()).unwrap()
}

#[test]
fn starting_reading_and_stopping_never_wait_for_the_driver() {
    for (call, more, samples) in [("nvmlInit_v2", "", 0), ("nvmlDeviceGetCount_v2", "after = 1", 1)]
    {
        let node = Node::new(&(truth::scenario(1) + &fault(call, r#""hang""#, more)));
        let monitor = start(&node);
        until("the hang", || (node.count(call) > samples).then_some(()));
        let reading = monitor.latest();
        assert_eq!(
            (reading.number(), reading.sample().map(|sample| truth::check(sample, 1))),
            (samples as u64, (samples > 0).then_some(1))
        );
        let age = reading.age();
        assert!(age.is_none() || until("time to pass", || (reading.age() > age).then_some(true)));
        drop(monitor);
        node.assert_nothing_left();
    }
}

#[test]
fn the_last_good_sample_outlasts_a_fault_and_a_rearm_resumes() {
    let node = Node::new(
        &(truth::scenario(1) + &fault("*GetCount*", r#""abort""#, "after = 1,times = 3")),
    );
    let monitor = start(&node);
    let reading = monitor.wait(u64::MAX, PATIENCE);
    assert_eq!(
        (reading.status().state, reading.sample().is_some(), reading.error().is_some()),
        (State::Disabled, true, true)
    );
    monitor.rearm().unwrap();
    assert_eq!(monitor.wait(reading.number(), PATIENCE).error(), None);
}

#[test]
fn the_thread_takes_no_signals_and_a_disabled_monitor_holds_nothing() {
    let node = Node::new(&truth::scenario(1));
    let mut host = Host::start(&node);
    host.ask::<()>("monitor");
    until("a sample", || (node.count("nvmlDeviceGetCount_v2") > 0).then_some(()));
    let threads = fs::read_dir(format!("/proc/{}/task", host.process.id())).unwrap();
    let statuses =
        threads.filter_map(|thread| fs::read_to_string(thread.unwrap().path().join("status")).ok());
    let ours: Vec<_> = statuses.filter(|status| status.starts_with("Name:\tgpu-sampler")).collect();
    assert!(
        !ours.is_empty() && ours.iter().all(|status| status.contains("SigBlk:\tfffffffe7ffbfeff")),
        "{ours:?}"
    );
    node.rewrite(&(truth::scenario(1) + &fault("*GetCount*", r#""abort""#, "")));
    host.assert_untouched();
    assert_eq!(node.count("load"), 3);
    host.finish(&node);
}

#[test]
fn the_off_file_takes_effect_without_the_host_doing_anything() {
    let node = Node::new(&truth::scenario(1));
    let monitor = start(&node);
    monitor.wait(0, PATIENCE);
    fs::write(node.path("off"), "").unwrap();
    let reading = monitor.wait(monitor.latest().number() + 1, PATIENCE);
    assert!(matches!(reading.error(), Some(Error::Off(_))));
    node.assert_nothing_left();
    fs::remove_file(node.path("off")).unwrap();
    assert_eq!(monitor.wait(monitor.latest().number() + 1, PATIENCE).error(), None);
}
