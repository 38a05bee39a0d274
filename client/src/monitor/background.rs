//! The thread that samples, and what it shares with the host.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, PoisonError, Weak};
use std::time::{Duration, Instant, SystemTime};
use std::{io, mem};

use crossbeam_channel::{Receiver, Sender};
use gpu_sampler_accounting::schedule::Schedule;
use gpu_sampler_accounting::{Census, Evidence, Linux, split_energy};

use super::Reading;
use super::attached::Attached;
use super::blend::Blend;
use crate::fork::Guarded;
use crate::{Client, Error, Sample, procfs, sys};

pub struct Shared {
    pub board: Guarded<Board>,
    changed: Condvar,
    pub cancel: Arc<AtomicBool>,
    interval: Duration,
    wake: (Sender<()>, Receiver<()>),
}

#[derive(Default)]
pub struct Board {
    pub latest: Arc<Reading>,
    pub jobs: Vec<Weak<Attached>>,
    /// The client, while no thread has it.
    pub parked: Option<Client>,
    pub running: bool,
    pub rearm: bool,
    pub hurry: bool,
    /// A window has begun or ended.
    pub edge: bool,
}

impl Shared {
    pub fn new(client: Client, interval: Duration) -> Self {
        let cancel = client.cancel.clone();
        let latest = Arc::new(Reading { status: client.status(), ..Reading::default() });
        let board = Guarded::new(Board { latest, parked: Some(client), ..Board::default() });
        Self {
            board,
            changed: Condvar::new(),
            cancel,
            interval,
            wake: crossbeam_channel::bounded(1),
        }
    }

    /// Changes the board, and has the thread look at it. Does nothing in a forked copy.
    pub fn tell(&self, change: impl FnOnce(&mut Board)) {
        if let Some(mut board) = self.board.lock().filter(|_| !self.board.owner.is_forked_copy()) {
            change(&mut board);
            let _ = self.wake.0.try_send(());
        }
    }

    /// Waits until `done` holds or the thread has ended, for at most `limit`.
    pub fn wait(&self, limit: Duration, mut done: impl FnMut(&Board) -> bool) {
        if let Some(board) = self.board.lock().filter(|_| !self.board.owner.is_forked_copy()) {
            let waiting = |board: &mut Board| board.running && !done(board);
            drop(
                self.changed
                    .wait_timeout_while(board, limit, waiting)
                    .unwrap_or_else(PoisonError::into_inner),
            );
        }
    }

    /// Starts the thread, unless it is running.
    pub fn start(self: &Arc<Self>) -> io::Result<()> {
        if self.board.lock().is_none_or(|mut board| mem::replace(&mut board.running, true)) {
            return Ok(());
        }
        let shared = self.clone();
        sys::spawn_thread(move || shared.run())
            .map(drop)
            .inspect_err(|_| self.tell(|board| board.running = false))
    }

    fn run(&self) {
        let Some(mut client) = self.board.lock().and_then(|mut board| board.parked.take()) else {
            return;
        };
        // Multiples of the golden ratio spread neighbouring pids evenly.
        let skew = (f64::from(std::process::id()) * 0.618_033_988_75).fract();
        let mut schedule = Schedule::new(self.interval, skew);
        let (mut blend, mut census) = (Blend::default(), Census::default());
        while self.sleep(&mut schedule, &mut client) {
            let began = Instant::now();
            let publish = schedule.begin(began);
            let mut outcome = client.sample_patiently();
            if self.cancel.load(Ordering::Relaxed) {
                break;
            }
            let is_final = client.settings.disable || matches!(outcome, Err(Error::Disabled(_)));
            let now = Instant::now();
            for job in self.jobs() {
                job.with_ledger(|ledger| ledger.set_sample_time(now - began));
            }
            self.charge_jobs(&outcome, schedule.pace, &mut census);
            if let Ok(sample) = &mut outcome {
                blend.add(sample, now);
            }
            if publish || outcome.is_err() {
                blend = Blend::default();
                self.publish(outcome, &client);
            }
            if is_final {
                // Checked under the lock, so that a re-arm finds either the thread or the client.
                if let Some(mut board) = self.board.lock().filter(|board| !board.rearm) {
                    (board.parked, board.running) = (Some(client), false);
                    return self.changed.notify_all();
                }
            }
        }
        drop(client);
        self.tell(|board| board.running = false);
        self.changed.notify_all();
    }

    /// Until the next sample is due. False if the monitor has been stopped.
    fn sleep(&self, schedule: &mut Schedule, client: &mut Client) -> bool {
        while !self.cancel.load(Ordering::Relaxed) {
            let take = |board: &mut Board| {
                [&mut board.rearm, &mut board.hurry, &mut board.edge].map(mem::take)
            };
            let [rearm, hurry, edge] =
                self.board.lock().map(|mut board| take(&mut board)).unwrap_or_default();
            schedule.serve_jobs(!self.jobs().is_empty());
            if rearm {
                client.rearm();
            }
            if rearm || hurry {
                schedule.hurry();
            }
            if edge {
                schedule.read_edge(Instant::now());
            }
            if schedule.due().is_none_or(|due| self.wake.1.recv_deadline(due).is_err()) {
                return true;
            }
        }
        false
    }

    /// Those that still take samples.
    pub fn jobs(&self) -> Vec<Arc<Attached>> {
        let jobs = self.board.lock().map(|mut board| {
            board.jobs.retain(|job| job.strong_count() > 0);
            board.jobs.clone()
        });
        jobs.iter().flatten().filter_map(Weak::upgrade).filter(|job| !job.is_sealed()).collect()
    }

    fn charge_jobs(&self, outcome: &Result<Sample, Error>, pace: Duration, census: &mut Census) {
        let (jobs, now) = (self.jobs(), procfs::since_boot());
        let sample = match outcome {
            Ok(_) if jobs.is_empty() => return *census = Census::default(),
            Ok(sample) => sample,
            Err(error) => {
                for job in &jobs {
                    job.with_ledger(|ledger| ledger.miss(now, error.problem()));
                }
                return;
            }
        };
        *census = census.next(sample, now, &Linux::PLAIN);
        for job in &jobs {
            let Some(mut roster) = job.roster.lock() else { continue };
            let claim = &roster.claim(census, &Linux::PLAIN);
            job.with_ledger(|ledger| ledger.add(now, Evidence { sample, census, claim }, pace));
            if let Some(series) = &job.series
                && let Some(totals) = job.with_ledger(|ledger| ledger.totals(now))
                && let Some(mut series) = series.lock()
            {
                series.add(SystemTime::now(), sample, &totals);
            }
        }
        let places: BTreeMap<_, _> = jobs.iter().map(Arc::as_ptr).zip(0..).collect();
        let mut kin = Vec::new();
        for (place, job) in jobs.iter().enumerate() {
            let others = job.kin.iter().filter_map(|other| places.get(&other.as_ptr()));
            kin.extend(others.map(|other| (place, *other)));
        }
        let locked: Option<Vec<_>> = jobs.iter().map(|job| job.ledger.lock()).collect();
        if let Some(mut locked) = locked {
            split_energy(&mut locked.iter_mut().map(|it| &mut **it).collect::<Vec<_>>(), &kin, now);
        }
    }

    fn publish(&self, outcome: Result<Sample, Error>, client: &Client) {
        let (status, error) = (client.status(), outcome.as_ref().err().cloned());
        let fresh = outcome.ok().map(|sample| (Arc::new(sample), Instant::now()));
        let replaced = self.board.lock().map(|mut board| {
            let sample = fresh.or_else(|| board.latest.sample.clone());
            let (number, ended) = (board.latest.number + 1, Some(Instant::now()));
            let reading = Reading { number, ended, sample, error, status };
            mem::replace(&mut board.latest, reading.into())
        });
        drop(replaced);
        self.changed.notify_all();
    }
}
