//! Divides each board's energy among the ledgers of the jobs that hold it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::away::Draw;
use super::{Ledger, Refund};
use crate::shares::{self, Hold};
use crate::tally::COARSE;

/// One job's hold on one GPU or slice of a board.
struct Holder {
    job: usize,
    uuid: String,
    hold: Hold,
    /// Whether no energy has been split for this job yet.
    is_new: bool,
    is_away: bool,
    began: Duration,
    /// How much of the GPU or slice a scheduler has given it.
    part: f64,
}

type Boards = BTreeMap<String, Vec<Holder>>;

/// Splits what each board has drawn since the sample before. Call it once all `jobs` have booked the
/// sample of `now`. `kin` has each pair of them that have processes in common, by their places.
pub fn split_energy(jobs: &mut [&mut Ledger], kin: &[(usize, usize)], now: Duration) {
    let mut boards = Boards::new();
    for (job, ledger) in jobs.iter_mut().enumerate() {
        if now >= ledger.began && !ledger.is_paused() {
            ledger.list_holds(job, now, &mut boards);
        }
    }
    for all in boards.values() {
        let (ousted, holders): (Vec<_>, Vec<_>) = all.iter().partition(|it| it.is_ousted(all));
        let of_holders = holders.iter().zip(parts(&holders, kin));
        for (holder, part) in of_holders.chain(ousted.iter().map(|it| (it, 0.0))) {
            let Some(ledger) = jobs.get_mut(holder.job) else { continue };
            let is_shared =
                ledger.held_share(&holder.uuid).is_some_and(|share| share < 1.0 || part < 0.999);
            let Some(gpu) = ledger.gpus.get_mut(&holder.uuid) else { continue };
            let seconds = holder.hold.time.end - holder.hold.time.start;
            // Other jobs may have come and gone in a gap, and nobody knows who worked.
            if is_shared && seconds > (COARSE + COARSE).as_secs_f64() {
                gpu.share.add(0.0, gpu.energy.so_far());
                gpu.unsplit_seconds += seconds;
            }
            let before = gpu.draw(0.0);
            gpu.share.add(part, gpu.energy.so_far());
            if seconds > COARSE.as_secs_f64() {
                // What was seen before a gap says nothing of the gap.
                (gpu.away.open, gpu.away.has_gap) = (Draw::default(), true);
            } else if ledger.is_away {
                gpu.away.open = gpu.away.open.plus(gpu.draw(seconds).minus(before));
            }
            gpu.shared |= ledger.is_allotted && holders.iter().any(|other| other.meets(holder));
        }
    }
}

/// Gives energy that another job was charged by mistake to those of `jobs` that hold the same board.
pub fn pass_on(refund: &Refund, jobs: &mut [&mut Ledger]) {
    let mut holders = Vec::new();
    for ledger in jobs.iter_mut().filter(|it| it.ended.is_none() && !it.is_paused()) {
        let sizes: Vec<f64> =
            ledger.gpus.keys().map(|it| ledger.held_share(it).unwrap_or(0.0)).collect();
        for ((uuid, gpu), size) in ledger.gpus.iter_mut().zip(sizes) {
            if size > 0.0 && *gpu.board.as_ref().unwrap_or(uuid) == refund.board {
                holders.push((&mut gpu.share, size));
            }
        }
    }
    let all: f64 = holders.iter().map(|(_, size)| size).sum();
    for (share, size) in holders {
        share.take_over(refund.joules * size / all);
    }
}

/// Jobs with processes in common are no rivals. Those with the fewest kin split the board, and each of
/// the others gets what its kin among them have.
fn parts(holders: &[&Holder], kin: &[(usize, usize)]) -> Vec<f64> {
    let mut kin_of = BTreeMap::<usize, Vec<usize>>::new();
    for &(one, other) in kin {
        kin_of.entry(one).or_default().push(other);
        kin_of.entry(other).or_default().push(one);
    }
    let kin_of = |holder: &Holder| kin_of.get(&holder.job).map_or(&[][..], Vec::as_slice);
    let mut candidates: Vec<&Holder> = holders.to_vec();
    candidates.sort_by_key(|holder| kin_of(holder).len());
    let mut rivals: Vec<&Holder> = Vec::new();
    for holder in candidates {
        if kin_of(holder).iter().all(|job| rivals.iter().all(|rival| rival.job != *job)) {
            rivals.push(holder);
        }
    }
    let of_rivals: BTreeMap<_, _> =
        rivals.iter().map(|it| (it.job, &it.uuid)).zip(parts_of_rivals(&rivals)).collect();
    let part = |holder: &Holder| {
        let of_kin = of_rivals.iter().filter(|((job, _), _)| kin_of(holder).contains(job));
        let own = of_rivals.get(&(holder.job, &holder.uuid)).copied();
        own.unwrap_or_else(|| of_kin.map(|(_, part)| part).sum::<f64>().min(1.0))
    };
    holders.iter().copied().map(part).collect()
}

/// A job that we hear of late gets nothing of the time that has been split among the others already.
fn parts_of_rivals(rivals: &[&Holder]) -> Vec<f64> {
    let others = rivals.iter().filter(|it| !it.is_new).map(|it| it.hold.time.start);
    let settled_until = others.reduce(f64::max).unwrap_or(f64::NEG_INFINITY);
    let open = |holder: &&Holder| {
        let mut hold = holder.hold.clone();
        if holder.is_new {
            hold.time.start = hold.time.start.max(settled_until).min(hold.time.end);
        }
        hold
    };
    let holds: Vec<Hold> = rivals.iter().map(open).collect();
    let length = |hold: &Hold| hold.time.end - hold.time.start;
    let mut parts = shares::parts(&holds);
    for ((part, open), holder) in parts.iter_mut().zip(&holds).zip(rivals) {
        if length(open) < length(&holder.hold) {
            *part *= length(open) / length(&holder.hold);
        }
    }
    parts
}

impl Holder {
    /// Whether its job is not seen running, and running or younger ones have been given what it held.
    fn is_ousted(&self, all: &[Self]) -> bool {
        let is_rival = |other: &&Self| {
            other.uuid == self.uuid
                && other.meets(self)
                && (!other.is_away || other.began > self.began)
        };
        self.is_away
            && self.part + all.iter().filter(is_rival).map(|it| it.part).sum::<f64>() > 1.001
    }

    fn meets(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.hold.time, &other.hold.time);
        self.job != other.job && ours.start < theirs.end && theirs.start < ours.end
    }
}

impl Ledger {
    /// Adds its holds since the last split. Their times count back from `now`, so all jobs agree on them.
    fn list_holds(&mut self, job: usize, now: Duration, boards: &mut Boards) {
        let now = self.age(now);
        let until = self.ended.map_or(now, |end| end.min(now));
        let since = std::mem::replace(&mut self.split, until).min(until);
        let time = -(now - since).as_secs_f64()..-(now - until).as_secs_f64();
        let mut elsewhere = Vec::new();
        for (uuid, gpu) in &self.gpus {
            let last = gpu.tally.last.map(|(holding, _)| holding);
            let is_there = match self.holds(uuid) {
                Some(true) => true,
                Some(false) => last.is_some_and(|it| it.present),
                None => gpu.tally.used,
            };
            if !is_there {
                elsewhere.push(uuid.clone());
                continue;
            }
            let size = self.held_share(uuid).filter(|share| *share > 0.0).unwrap_or(gpu.size);
            // The use of a GPU that is shared by parts is a share of all of it, and not of the part.
            let part = self.parts.get(uuid).copied().unwrap_or(1.0);
            let sm_percent =
                last.and_then(|it| it.sm_percent).map(|it| (f64::from(it) / part).round() as u32);
            let hold = Hold { time: time.clone(), size, sm_percent };
            let (is_new, is_away, began) = (since.is_zero(), self.is_away, self.began);
            let holder = Holder { job, uuid: uuid.clone(), hold, is_new, is_away, began, part };
            boards.entry(gpu.board.as_ref().unwrap_or(uuid).clone()).or_default().push(holder);
        }
        for (_, gpu) in self.gpus.iter_mut().filter(|(uuid, _)| elsewhere.contains(uuid)) {
            gpu.share.add(0.0, gpu.energy.so_far());
        }
    }

    /// Jobs are resumed one by one, so the first would otherwise seem to have been alone all through the gap.
    pub(crate) fn keep_parts_over_gap(&mut self) {
        self.gpus.values_mut().for_each(|gpu| gpu.share.is_across_gap = true);
    }
}
