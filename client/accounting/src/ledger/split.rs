//! Divides each board's energy among the ledgers of the jobs that hold it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Ledger;
use crate::shares::{self, Hold};

/// One job's hold on one GPU or slice of a board.
struct Holder {
    job: usize,
    uuid: String,
    hold: Hold,
}

/// Splits what each board has drawn since the sample before. Call it once all `jobs` have booked the
/// sample of `now`.
pub fn split_energy(jobs: &mut [&mut Ledger], now: Duration) {
    let mut boards = BTreeMap::<String, Vec<Holder>>::new();
    for (job, ledger) in jobs.iter_mut().enumerate().filter(|(_, ledger)| now >= ledger.began) {
        ledger.list_holds(job, now, &mut boards);
    }
    for holders in boards.values() {
        let holds: Vec<Hold> = holders.iter().map(|holder| holder.hold.clone()).collect();
        for (holder, part) in holders.iter().zip(shares::parts(&holds)) {
            let Some(ledger) = jobs.get_mut(holder.job) else { continue };
            let Some(gpu) = ledger.gpus.get_mut(&holder.uuid) else { continue };
            gpu.share.add(part, gpu.energy.so_far());
            gpu.shared |= ledger.is_allotted && holders.iter().any(|other| other.meets(holder));
        }
    }
}

impl Holder {
    fn meets(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.hold.time, &other.hold.time);
        self.job != other.job && ours.start < theirs.end && theirs.start < ours.end
    }
}

impl Ledger {
    /// Adds its holds since the last split. Their times count back from `now`, so all jobs agree on them.
    fn list_holds(
        &mut self,
        job: usize,
        now: Duration,
        boards: &mut BTreeMap<String, Vec<Holder>>,
    ) {
        let now = self.age(now);
        let until = self.ended.map_or(now, |end| end.min(now));
        let since = std::mem::replace(&mut self.split, until).min(until);
        let time = -(now - since).as_secs_f64()..-(now - until).as_secs_f64();
        let only_visits_others = self.only_visits_others();
        for (uuid, gpu) in &mut self.gpus {
            let last = gpu.tally.last.map(|(holding, _)| holding);
            let is_there =
                if only_visits_others { last.is_some_and(|it| it.present) } else { gpu.tally.used };
            if !is_there && !self.given.contains(uuid) {
                gpu.share.add(0.0, gpu.energy.so_far());
                continue;
            }
            // Only the ratio between the slices of one board matters.
            let is_slice = self.is_allotted && gpu.board.is_some();
            let size = gpu.memory_total_bytes.filter(|_| is_slice).unwrap_or(1).max(1) as f64;
            let hold =
                Hold { time: time.clone(), size, sm_percent: last.and_then(|it| it.sm_percent) };
            let board = gpu.board.as_ref().unwrap_or(uuid).clone();
            boards.entry(board).or_default().push(Holder { job, uuid: uuid.clone(), hold });
        }
    }

    /// Jobs are resumed one by one, so the first would otherwise seem to have been alone all through the gap.
    pub(crate) fn keep_parts_over_gap(&mut self) {
        self.gpus.values_mut().for_each(|gpu| gpu.share.is_across_gap = true);
    }
}
