//! Accounts for a process across its own restarts: `resume PID FILE` keeps a checkpoint in FILE, goes on from
//! there if it finds one, and prints the totals as JSON when the process has ended.

use std::error::Error;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use gpu_sampler_client::{Client, Members, Monitor, json};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, pid, file] = <[String; 3]>::try_from(Vec::from_iter(env::args()))
        .map_err(|_| "usage: resume PID FILE")?;
    let (pid, draft) = (pid.parse()?, format!("{file}.draft"));

    let monitor = Monitor::start(Client::builder().build()?)?;
    let job = if fs::exists(&file)? {
        monitor.resume(&fs::read(&file)?)?
    } else {
        monitor.attach(Members::Tree(pid))?
    };
    while Path::new(&format!("/proc/{pid}")).exists() {
        fs::write(&draft, job.checkpoint()?)?;
        fs::rename(&draft, &file)?;
        std::thread::sleep(Duration::from_millis(200));
    }
    println!("{}", json::totals(&job.finish(), &job.status()));
    Ok(fs::remove_file(file)?)
}
