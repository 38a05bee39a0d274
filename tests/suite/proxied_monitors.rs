//! A monitor behind the proxy. `tests/monitors` has the real programs.

use std::thread::sleep;
use std::time::Duration;

use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::fault;
use gpu_sampler_tests::{Node, until};

use crate::proxy::{caller, code};

const ENERGY: &str = "nvmlDeviceGetTotalEnergyConsumption device out";
const TEMPERATURE: &str = "nvmlDeviceGetTemperature device 0 out";

fn monitor(node: &Node) -> Host {
    let mut host = caller(node, "monitor", &[]);
    assert_eq!(host.ask::<u32>("handle 0"), 0);
    host
}

fn energy(host: &mut Host) -> Result<u32, u32> {
    let (code, words) = host.ask::<(u32, Vec<u32>)>(ENERGY);
    if code == 0 { Ok(words[64]) } else { Err(code) }
}

fn counting(millijoules: u32) -> String {
    format!("[[gpu]]\nenergy_millijoules = {millijoules}\n")
}

#[test]
fn each_reading_of_the_energy_is_the_drivers_own() {
    let node = Node::new(&counting(7));
    let mut host = monitor(&node);
    for _ in 0..5 {
        let before = node.count("nvmlDeviceGetTotalEnergyConsumption");
        assert_eq!(energy(&mut host), Ok(7));
        assert_eq!(node.count("nvmlDeviceGetTotalEnergyConsumption"), before + 1);
    }
}

#[test]
fn a_function_that_always_crashes_costs_only_its_own_answers() {
    let crashes = |call| fault(call, r#""segfault""#, "");
    let node =
        Node::new(&(counting(7) + &crashes("*RunningProcesses*") + &crashes("*Temperature")));
    let mut host = monitor(&node);
    for _ in 0..5 {
        assert_eq!(energy(&mut host), Ok(7));
        assert_eq!(code(&mut host, TEMPERATURE), 999);
    }
    assert_eq!(node.count("nvmlDeviceGetTemperature"), 2);
}

#[test]
fn a_function_that_crashes_for_one_gpu_goes_on_for_another() {
    let crashes = fault("*EnergyConsumption", r#""segfault""#, "gpu = 0");
    let node = Node::new(&(counting(7) + &counting(8) + &crashes));
    let mut host = monitor(&node);
    assert_eq!(energy(&mut host), Err(999));
    assert_eq!((host.ask::<u32>("handle 1"), energy(&mut host)), (0, Ok(8)));
}

#[test]
fn a_pause_between_calls_does_not_start_the_driver_anew() {
    let node = Node::new("[[gpu]]");
    let mut host = monitor(&node);
    for _ in 0..2 {
        // The pause is what is tested.
        sleep(Duration::from_secs(2));
        assert_eq!(code(&mut host, TEMPERATURE), 0);
    }
    assert_eq!(node.count("nvmlInit_v2"), 1);
    assert_eq!(code(&mut host, "nvmlShutdown"), 0);
    node.assert_nothing_left();
}

#[test]
fn the_off_switch_frees_the_driver_of_a_monitor_that_waits_or_asks() {
    let node = Node::new(&counting(7));
    let mut host = monitor(&node);
    node.run("off");
    node.assert_nothing_left();
    let calls = node.calls().len();
    assert_eq!((energy(&mut host), node.calls().len()), (Err(999), calls));
    node.run("on");
    until("the energy", || energy(&mut host).ok());
}
