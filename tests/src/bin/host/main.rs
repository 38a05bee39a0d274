//! A stand-in for a job shepherd. It holds one client, set up by the environment, reads one
//! command a line and answers each with a line of JSON.

mod habits;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use gpu_sampler_client::{Client, Error, Monitor};
use gpu_sampler_tests::host::{Attempt, Audit};
use serde_json::json;

struct Lines(Mutex<Vec<String>>);

static LOG: Lines = Lines(Mutex::new(Vec::new()));

impl log::Log for Lines {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

fn main() {
    habits::behave_like_c();
    log::set_logger(&LOG).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    // Copies, so that the standard descriptors can be closed.
    let commands = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned().unwrap()));
    let mut answers = File::from(io::stdout().as_fd().try_clone_to_owned().unwrap());
    let (mut client, mut monitor) = (Some(Client::builder().build().unwrap()), None);

    for command in commands.lines().map(Result::unwrap) {
        let (verb, number) =
            command.split_once(' ').map_or((&*command, 0), |(verb, n)| (verb, n.parse().unwrap()));
        let answer = match verb {
            "sample" => json!(attempt(client.as_mut().unwrap())),
            "poll" => {
                json!((0..number).filter(|_| client.as_mut().unwrap().sample().is_err()).count())
            }
            "rearm" => json!(client.as_mut().unwrap().rearm()),
            "monitor" => json!(drop(
                monitor.insert(Monitor::start(client.take().unwrap()).unwrap()).latest()
            )),
            "drop" => json!(drop((client.take(), monitor.take()))),
            "audit" => json!(Audit::of_this_process()),
            "log" => json!(*LOG.0.lock().unwrap()),
            "fork-and-sample" => {
                json!(habits::in_forked_copy(|| client.take().unwrap().sample().is_ok()))
            }
            "fork-and-drop" => json!(habits::in_forked_copy(|| {
                monitor.as_ref().map(Monitor::latest);
                drop((client.take(), monitor.take()));
                true
            })),
            habit => habits::adopt(habit, number),
        };
        answers.write_all(format!("{answer}\n").as_bytes()).unwrap();
    }
}

fn attempt(client: &mut Client) -> Attempt {
    let began = Instant::now();
    let outcome = client.sample();
    let (took, status) = (began.elapsed(), client.status());
    Attempt {
        is_fault: matches!(outcome, Err(Error::Fault(_))),
        retry_in: if let Err(Error::Unavailable { retry_in, .. }) = outcome {
            retry_in
        } else {
            Duration::ZERO
        },
        outcome: outcome.map_err(|error| error.problem()),
        took,
        state: status.state.name().into(),
        starts: status.starts,
        strikes: status.strikes,
        stuck: status.stuck,
        confined: status.confined,
    }
}
