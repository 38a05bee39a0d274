//! Splits what each board has drawn since the sample before among the jobs that hold it.

use std::collections::BTreeMap;
use std::time::Instant;

use gpu_sampler_client::shares::{self, Hold};

use super::account::{Account, UnitHold, UnitPart};

pub fn energy(mut jobs: Vec<(&mut Account, Vec<UnitHold>)>, now: Instant) {
    // Each hold, with the number of its job.
    let mut boards = BTreeMap::<String, Vec<(usize, UnitHold)>>::new();
    for (job, (_, holds)) in jobs.iter_mut().enumerate() {
        for hold in holds.drain(..) {
            boards.entry(hold.board.clone()).or_default().push((job, hold));
        }
    }
    let mut parts: Vec<Vec<UnitPart>> = jobs.iter().map(|_| Vec::new()).collect();
    for holders in boards.values() {
        let holds: Vec<Hold> = holders.iter().map(|(_, held)| held.hold.clone()).collect();
        for ((job, held), part) in holders.iter().zip(shares::parts(&holds)) {
            let has_other_holder = holders
                .iter()
                .any(|(other_job, other)| other_job != job && overlap(&other.hold, &held.hold));
            parts[*job].push(UnitPart { uuid: held.uuid.clone(), part, has_other_holder });
        }
    }
    for ((account, _), parts) in jobs.into_iter().zip(parts) {
        account.take_parts(&parts, now);
    }
}

fn overlap(one: &Hold, other: &Hold) -> bool {
    one.time.start < other.time.end && other.time.start < one.time.end
}
