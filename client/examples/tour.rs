//! The examples of the manual. `GPU_SAMPLER_SIMULATE=healthy tour` runs them without a GPU.

use std::error::Error;
use std::process::Command;
use std::time::Duration;

use gpu_sampler_client::{Client, Members, Monitor};

fn main() -> Result<(), Box<dyn Error>> {
    let mut client = Client::builder().timeout(Duration::from_secs(5)).build()?;
    match client.sample() {
        Ok(sample) => println!("{} GPUs from {}", sample.gpus.len(), sample.source.name()),
        Err(reason) => println!("no sample: {reason}"),
    }

    let monitor = Monitor::start(client)?;
    monitor.wait(0, Duration::from_secs(60)); // optional: for the first attempt
    let reading = monitor.latest();
    for gpu in reading.sample().iter().flat_map(|sample| &sample.gpus) {
        println!("{}: {:?} bytes, {:?} ago", gpu.id(), gpu.memory_used_bytes, reading.age());
    }

    let mut child = Command::new("sleep").arg("1").spawn()?;
    let monitor = Monitor::start(Client::builder().build()?)?; // samples in the background
    let job = monitor.attach(Members::Tree(child.id()))?;
    child.wait()?;
    let usage = job.finish().usage;
    println!("peak {:?} bytes, coverage {:.2}", usage.memory_peak_bytes, usage.coverage);
    Ok(())
}
