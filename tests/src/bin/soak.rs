//! `soak [SAMPLES [SEED]]`: takes samples under seeded random faults of the simulated driver.
//! Fails on a false figure, or if this process's memory, threads or descriptors grow.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use gpu_sampler_client::Error;
use gpu_sampler_tests::host::Audit;
use gpu_sampler_tests::truth::{self, FAULTS};
use gpu_sampler_tests::{Node, until};

const GPUS: usize = 4;
const CALLS: [&str; 9] = [
    "load",
    "nvmlInit*",
    "*GetCount*",
    "*GetUUID",
    "*Memory*",
    "*Processes*",
    "*Utilization*",
    "*Energy*",
    "nvmlShutdown",
];

fn private_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

fn main() {
    let number = |place, default| {
        env::args().nth(place).map_or(default, |text| text.parse().expect("a number"))
    };
    let (wanted, seed): (u64, u64) = (number(1, 100_000), number(2, 1));
    let mut random = fastrand::Rng::with_seed(seed);
    let healthy = format!("journal = \"/dev/null\"\n{}", truth::scenario(GPUS));
    let node = Node::new(&healthy);
    let (began, before) = (Instant::now(), Audit::of_this_process());
    let deadline = Duration::from_millis(500);
    let mut client = node.builder().timeout(deadline).start_timeout(deadline).build().unwrap();

    let (mut samples, mut partial, mut planted, mut longest) = (0, 0, 0, Duration::ZERO);
    let mut settled_kib = None;
    while samples < wanted {
        let scope = random
            .choice([format!("gpu = {}", random.clone().usize(..GPUS)), String::new()])
            .unwrap();
        let more = format!("{scope},every = {}", random.u32(1..4));
        let fault =
            truth::fault(random.choice(CALLS).unwrap(), random.choice(FAULTS).unwrap(), &more);
        for (scenario, polls) in
            [(healthy.clone() + &fault, random.u32(1..5)), (healthy.clone(), random.u32(1..400))]
        {
            node.rewrite(&scenario);
            client.rearm();
            for _ in 0..polls {
                let asked = Instant::now();
                let outcome = client.sample();
                longest = longest.max(asked.elapsed());
                match outcome {
                    Ok(sample) => {
                        samples += 1;
                        partial += u64::from(truth::check(&sample, GPUS) < GPUS);
                    }
                    Err(Error::Unavailable { retry_in, .. }) => thread::sleep(retry_in),
                    Err(_) => {}
                }
            }
        }
        planted += 1;
        settled_kib = settled_kib.or((samples > wanted / 10).then(private_kib));
    }
    let (status, last_kib, settled_kib) =
        (client.status(), private_kib(), settled_kib.unwrap_or(0));
    drop(client);
    until("the host to be as it was", || (Audit::of_this_process() == before).then_some(()));
    node.assert_nothing_left();
    println!("simulated driver, seed {seed}, {:.0?}", began.elapsed());
    println!("{samples} samples ({partial} partial), no false figure; longest call {longest:.2?}");
    println!(
        "{planted} faults planted; {} samplers, {} crashed or hung",
        status.starts, status.faults
    );
    println!("private memory {settled_kib} KiB after a tenth, {last_kib} KiB at the end");
    println!("threads {} and descriptors {}, before and after", before.threads, before.descriptors);
    assert!(last_kib <= settled_kib + 512, "memory grew");
}
