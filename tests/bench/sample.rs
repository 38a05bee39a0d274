//! What one sample costs: warm, as a whole command, and after a crash.
#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use gpu_sampler_protocol::frame;
use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::fault;
use gpu_sampler_tests::{Node, Ran, built};

use crate::table::{less_by, side_by_side, time, within};

pub fn all() {
    warm();
    whole_command();
    after_a_crash("an instant driver", "");
    // As long as on the H200 of docs/hardware.md.
    after_a_crash("8 ms in init", &fault("nvmlInit*", "{ delay-ms = 8 }", ""));
}

/// The calls that the sampler makes for each sample, made here with nothing around them.
fn bare_calls(node: &Node) -> impl FnMut() {
    type Function = extern "C" fn(usize, usize, usize, usize) -> u32;
    // SAFETY: it is our own library, and up to four words travel in registers.
    let library = Box::leak(Box::new(unsafe { libloading::Library::new(node.library()) }.unwrap()));
    // SAFETY: as above.
    let find = |name: &str| *unsafe { library.get::<Function>(format!("nvml{name}")) }.unwrap();
    let handle = |index| {
        let mut device = 0;
        find("DeviceGetHandleByIndex_v2")(index, &raw mut device as usize, 0, 0);
        device
    };
    find("Init_v2")(0, 0, 0, 0);
    let devices: Vec<usize> = (0..8).map(handle).collect();
    let (count, rows) = (find("DeviceGetCount_v2"), find("DeviceGetProcessUtilization"));
    let values = [
        "MigMode",
        "MemoryInfo_v2",
        "PowerUsage",
        "TotalEnergyConsumption",
        "UtilizationRates",
        "CurrentClocksEventReasons",
    ];
    let values = values.map(|name| find(&format!("DeviceGet{name}")));
    let lists = ["Compute", "Graphics", "MPSCompute"]
        .map(|name| find(&format!("DeviceGet{name}RunningProcesses_v2")));
    let (temperature, clock, wait) =
        (find("DeviceGetTemperature"), find("DeviceGetClockInfo"), find("EventSetWait_v2"));
    let mut events = 0;
    find("EventSetCreate")(&raw mut events as usize, 0, 0, 0);
    let mut buffer = vec![0_u64; 1024];
    move || {
        let (out, mut side) = (buffer.as_mut_ptr(), 0_u32);
        let mut codes = count(out as usize, 0, 0, 0);
        for device in &devices {
            for value in values {
                // SAFETY: the buffer is ours.
                unsafe { out.write(gpu_sampler_nvml_abi::nvmlMemory_v2.into()) };
                codes |= value(*device, out as usize, &raw mut side as usize, 0);
            }
            for list in lists {
                side = 32;
                codes |= list(*device, &raw mut side as usize, out as usize, 0);
            }
            for (function, which) in [(temperature, 0), (clock, 1), (clock, 2)] {
                codes |= function(*device, which, out as usize, 0);
            }
            codes |= wait(events, out as usize, 0, 0) ^ gpu_sampler_nvml_abi::NVML_ERROR_TIMEOUT;
            side = 128;
            codes |= rows(*device, out as usize, &raw mut side as usize, 0);
        }
        assert_eq!(codes, 0);
    }
}

fn warm() {
    let node = crate::node(8, 8, "");
    let mut client = node.builder().build().unwrap();
    let mut bytes = frame::encode(&client.sample().unwrap()).unwrap();
    let mut calls = bare_calls(&node);
    let mut echo =
        Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut there, mut back) = (echo.stdin.take().unwrap(), echo.stdout.take().unwrap());
    let bare = || {
        time(|| {
            calls();
            there.write_all(&bytes).and_then(|()| back.read_exact(&mut bytes)).unwrap();
        })
    };
    let times = side_by_side(5000, || time(|| drop(client.sample().unwrap())), bare);
    within(
        3.0,
        "One sample, 8 GPUs, 64 processes, against its calls in process and a pipe round trip",
        times,
    );
    drop(there);
    echo.wait().unwrap();
}

fn whole_command() {
    let node = crate::node(8, 8, "");
    // The interpreter itself, in case `python3` is a wrapper.
    let python =
        Ran::of(Command::new("python3").args(["-c", "import sys; print(sys.executable)"])).stdout;
    let mut script = Command::new(python.trim());
    script
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/bench/once.py"))
        .env("LD_LIBRARY_PATH", node.path(""));
    let mut once = node.command(node.sampler());
    once.args(["--once", "--json"]);
    let run = |command: &mut Command| {
        time(|| assert_eq!(Ran::of(command).json()["gpus"].as_array().unwrap().len(), 8))
    };
    less_by(
        5.0,
        "`--once --json`, whole process, against a script on `nvidia-ml-py`",
        side_by_side(41, || run(&mut once), || run(&mut script)),
    );
}

fn after_a_crash(driver: &str, faults: &str) {
    let crash = fault("*GetCount*", r#""segfault""#, "after = 1");
    let crashing = crate::node(1, 1, &format!("# no journal\n{crash}{faults}"));
    let mut client = crashing.builder().build().unwrap();
    client.sample().unwrap();
    let recover = || {
        client.rearm();
        time(|| assert!(client.sample().is_err() && client.sample().is_ok()))
    };
    let bare = || -> Duration {
        let mut caller = crashing.command(built("nvml-caller"));
        let mut host = None;
        time(|| {
            _ = host
                .insert(Host::unaudited(caller.arg(crashing.library())))
                .ask::<(u32, Vec<u32>)>("nvmlInit_v2")
        })
    };
    within(
        2.0,
        &format!("From a crash to the next good sample, against a bare spawn and init: {driver}"),
        side_by_side(201, recover, bare),
    );
}
