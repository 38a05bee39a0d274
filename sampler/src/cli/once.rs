//! `--once`: one supervised sample.

use std::{thread, time::Duration};

use gpu_sampler_client::{Client, Error, Problem, Sample, Settings, State, Status};

use super::args::Format;
use super::outcome::{Exit, Outcome};
use super::sink::Sink;
use crate::backend::activity::Activity;
use crate::backend::walk::Detail;
use crate::backend::{Started, survey};

/// A slice's utilisation is the difference of two readings at least this far apart.
const SECOND_READING: Duration = Duration::from_millis(120);

pub fn main(settings: Settings, format: &Format, in_process: bool) -> Result<Exit, Problem> {
    let mut sink = Sink::open(format, false)?;
    // The driver is shut down only after the sample has been delivered.
    let mut deliver = |outcome: Outcome| sink.write(&outcome).exit(outcome.exit());
    if let (true, None) = (in_process, settings.switched_off()) {
        let (outcome, driver) = unprotected(&settings);
        let exit = deliver(outcome);
        if let Some(driver) = driver {
            driver.stop();
        }
        return Ok(exit);
    }
    let mut client = Client::from(settings);
    Ok(deliver(supervised(&mut client)))
}

/// Tries again while a fault may be one GPU's, so that the others are still reported.
pub fn supervised(client: &mut Client) -> Outcome {
    let (mut problems, mut blamed) = (Vec::new(), Vec::new());
    let sample = loop {
        let faults = client.status().faults;
        match client.sample_patiently() {
            // Of two drivers, one has had its first fault.
            Ok(_) if faults == 0 && problems.is_empty() && client.status().faults > 0 => {
                problems.extend(client.status().last_fault.map(|fault| fault.problem()));
            }
            Ok(sample) if lacks_slice_utilization(&sample) => {
                thread::sleep(SECOND_READING);
                break Some(client.sample_patiently().unwrap_or(sample));
            }
            Ok(sample) => break Some(sample),
            Err(Error::Unavailable { cause, retry_in }) if problems.last() == Some(&cause) => {
                thread::sleep(retry_in)
            }
            // The next sample names it.
            Err(Error::Fault(fault)) if fault.costs_only_health => {}
            Err(error) => {
                problems.push(error.problem());
                let Error::Fault(fault) = error else { break None };
                let (Some(gpu), Some(count)) = (fault.gpu, fault.gpu_count) else { break None };
                let is_new = !blamed.contains(&gpu.index);
                blamed.push(gpu.index);
                if !is_new
                    || blamed.len() >= count as usize
                    || client.status().state == State::Disabled
                {
                    break None;
                }
            }
        }
    };
    let fallback = sample.is_none().then(|| client.fall_back(problems.last()?)).flatten();
    Outcome::new(sample.or(fallback), problems, client.status())
}

/// Only the node's first driver.
fn unprotected(settings: &Settings) -> (Outcome, Option<Started>) {
    let activity: &Activity = Box::leak(Box::default());
    let sysfs = settings.sysfs.as_deref().unwrap_or("/sys".as_ref());
    let choice = survey::drivers(settings.driver.clone(), sysfs, activity).remove(0);
    let mut driver = Started::new(&choice, activity);
    let sample = driver.as_mut().map_err(|problem| problem.clone()).and_then(|driver| {
        let walk = driver.walk().expect("a survey names only drivers that have figures");
        let first = walk.sample_except(&[], Detail::EVERYTHING)?;
        if !lacks_slice_utilization(&first) {
            return Ok(first);
        }
        thread::sleep(SECOND_READING);
        walk.sample_except(&[], Detail::EVERYTHING)
    });
    let mut status = Status::default();
    status.source = activity.source();
    let problems = sample.as_ref().err().cloned().into_iter().collect();
    (Outcome::new(sample.ok(), problems, status), driver.ok())
}

fn lacks_slice_utilization(sample: &Sample) -> bool {
    sample
        .gpus
        .iter()
        .flat_map(|gpu| gpu.mig.iter().flatten())
        .any(|slice| slice.utilization_percent.is_none())
}
