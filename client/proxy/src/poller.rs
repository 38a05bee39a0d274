//! Keeps the snapshot that polls are answered from. A thread takes a sample when a poll begins,
//! and between slow polls often enough that the driver forgets no utilisation.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gpu_sampler_client::internals::{LONGEST_PERIOD, Settings, spawn_thread};
use gpu_sampler_client::{Client, Error, State};
use gpu_sampler_nvml_abi::{NVML_ERROR_UNKNOWN, nvmlReturn_t};

use crate::snapshot::{Latest, Snapshot};
use crate::step::Books;
use crate::{Answer, code_of, eviction, lock, tasks};

/// The longest that a poll waits for a running sampler, in all.
const POLL_WAIT: Duration = Duration::from_millis(800);
/// Calls this far apart belong to different polls.
const PAUSE: Duration = Duration::from_millis(50);
/// A poll begins with a snapshot at most this old, which leaves it time to finish with the same.
const FRESH: Duration = Duration::from_millis(500);
/// A caller that never pauses gets a new one at this age.
const OLDEST: Duration = Duration::from_secs(1);
/// Outside slurmstepd, the driver is released after this long without a poll.
const ABANDONED: Duration = Duration::from_secs(65);

pub struct Poller {
    board: Mutex<Board>,
    changed: Condvar,
    is_slurmstepd: bool,
    settings: &'static Settings,
}

#[derive(Default)]
struct Board {
    /// The client, while no thread has it.
    parked: Option<Client>,
    /// In slurmstepd, the step's books, likewise.
    books: Option<Books>,
    has_thread: bool,
    latest: Latest,
    /// What the current poll sees, and since when.
    current: Option<(Arc<Snapshot>, Instant)>,
    last_call: Option<Instant>,
    /// The last call asked for a size, so the next must find the same list.
    is_sizing: bool,
    wants_meters: bool,
    /// Polls that have asked for a sample, and those that the thread has answered.
    asked: u64,
    answered: u64,
    /// A sampler is running, so an answer should be quick.
    is_ready: bool,
    has_sampled: bool,
    last_error: Option<nvmlReturn_t>,
    is_dismissed: bool,
}

/// What a call needs of the snapshot.
#[derive(Clone, Copy, Default)]
pub struct Need {
    /// Power or energy, which cost further driver calls from then on.
    pub meters: bool,
    /// To wait for the driver to start.
    pub patience: bool,
}

impl Poller {
    pub fn new(settings: &'static Settings, is_slurmstepd: bool) -> Self {
        let board = Mutex::new(Board { parked: Some(settings.clone().into()), ..Board::default() });
        Self { board, changed: Condvar::new(), is_slurmstepd, settings }
    }

    /// Whether a sampler is polling now.
    pub fn is_ready(&self) -> bool {
        lock(&self.board).is_ready
    }

    /// The snapshot for this call. Fails only for a patient caller that has never had a sample.
    pub fn snapshot(&'static self, need: Need) -> Answer<Arc<Snapshot>> {
        let mut board = lock(&self.board);
        let lacks_meters = need.meters && !std::mem::replace(&mut board.wants_meters, true);
        if lacks_meters || board.is_stale() {
            board = self.refresh(board, need);
            let now = Instant::now();
            board.current = Some((board.latest.snapshot(now).into(), now));
        }
        (board.last_call, board.is_sizing) = (Some(Instant::now()), false);
        match &board.current {
            Some((snapshot, _)) if board.has_sampled || !need.patience => Ok(snapshot.clone()),
            _ => Err(board.last_error.unwrap_or(NVML_ERROR_UNKNOWN)),
        }
    }

    /// The caller has been told a size, and will be back for the list.
    pub fn hold(&self) {
        lock(&self.board).is_sizing = true;
    }

    /// Has the thread release the driver, and waits briefly for that.
    pub fn dismiss(&self) {
        let mut board = lock(&self.board);
        (board.is_dismissed, board.current) = (true, None);
        self.changed.notify_all();
        drop(self.wait(board, POLL_WAIT, |board| !board.has_thread));
    }

    fn refresh(
        &'static self,
        mut board: MutexGuard<'static, Board>,
        need: Need,
    ) -> MutexGuard<'static, Board> {
        if self.is_slurmstepd {
            tasks::note();
        }
        // A sampler that still owes an earlier poll its answer is not waited for again.
        let is_quick = board.is_ready && board.answered == board.asked;
        let is_first = !board.has_thread || board.answered == 0;
        (board.asked, board.is_dismissed) = (board.asked + 1, false);
        let asked = board.asked;
        let is_disabled =
            board.parked.as_ref().is_some_and(|client| client.status().state == State::Disabled);
        board.has_thread =
            board.has_thread || (!is_disabled && spawn_thread(|| self.run()).is_ok());
        if !board.has_thread {
            board.answered = asked;
        }
        self.changed.notify_all();
        let usual = if is_quick { POLL_WAIT } else { Duration::ZERO };
        let deadline = self.settings.start_timeout + self.settings.timeout + Duration::from_secs(2);
        let limit = if need.patience && is_first { deadline } else { usual };
        self.wait(board, limit, |board| board.answered >= asked)
    }

    fn run(&self) {
        let mut board = lock(&self.board);
        let Some(mut client) = board.parked.take() else { return };
        let books = board.books.take();
        drop(board);
        let mut books = books
            .or_else(|| self.is_slurmstepd.then(|| Books::open(&mut client, self.settings))?);
        // A record needs energy, and peaks that come and go between Slurm's polls.
        let is_recorded = books.is_some() && self.settings.report_dir.is_some();
        let pace =
            if is_recorded { self.settings.interval.min(LONGEST_PERIOD) } else { LONGEST_PERIOD };
        let mut board = lock(&self.board);
        while !board.is_dismissed && (self.is_slurmstepd || !board.is_abandoned()) {
            // The poll that follows the last task's exit still gets a running sampler's answer.
            if tasks::have_ended() && !(board.is_ready && board.asked > board.answered) {
                break;
            }
            let (asked, wants_meters) = (board.asked, board.wants_meters || is_recorded);
            drop(board);
            let began = Instant::now();
            let was_running = client.status().state == State::Running;
            let outcome = if wants_meters { client.sample() } else { client.list_processes() };
            let state = client.status().state;
            let pause = match &outcome {
                Err(Error::Fault(_)) => Duration::ZERO,
                Err(Error::Unavailable { retry_in, .. }) => *retry_in,
                _ => pace,
            };
            let may_have_asked = !matches!(outcome, Err(Error::Unavailable { .. } | Error::Off(_)));
            if was_running && state == State::Off {
                eviction::evict(&client);
            } else if may_have_asked || client.status().stuck > 0 {
                eviction::check(&client);
            }
            board = lock(&self.board);
            board.last_error = outcome.as_ref().err().map(|error| code_of(&error.problem()));
            if let Ok(sample) = &outcome {
                board.latest.absorb(sample.clone(), Instant::now());
                board.has_sampled = true;
            }
            (board.answered, board.is_ready) = (asked, state == State::Running);
            drop(board);
            self.changed.notify_all();
            // Only now, so that no poll waits for it.
            let is_ending = tasks::have_ended();
            if outcome.is_ok() || !is_ending {
                books.iter_mut().for_each(|books| books.charge(&client, &outcome, began, pace));
            }
            board = lock(&self.board);
            if state == State::Disabled || is_ending {
                break;
            }
            board = self.wait(board, pause, |board| board.asked > asked || board.is_dismissed);
        }
        board.is_ready = false;
        drop(board);
        books.iter_mut().filter(|_| tasks::have_ended()).for_each(Books::close);
        eviction::release(&mut client);
        let mut board = lock(&self.board);
        (board.parked, board.books) = (Some(client), books);
        (board.has_thread, board.answered) = (false, board.asked);
        self.changed.notify_all();
    }

    fn wait<'a>(
        &self,
        board: MutexGuard<'a, Board>,
        limit: Duration,
        done: impl Fn(&Board) -> bool,
    ) -> MutexGuard<'a, Board> {
        self.changed
            .wait_timeout_while(board, limit, |board| !done(board))
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }
}

impl Board {
    fn is_stale(&self) -> bool {
        let (Some((_, made)), Some(last_call)) = (&self.current, self.last_call) else {
            return true;
        };
        let (age, pause) = (made.elapsed(), last_call.elapsed());
        match self.is_sizing {
            true => pause > OLDEST,
            false => age > OLDEST || (pause > PAUSE && (age > FRESH || self.predates_the_driver())),
        }
    }

    fn is_abandoned(&self) -> bool {
        self.asked == self.answered && self.last_call.is_some_and(|call| call.elapsed() > ABANDONED)
    }

    fn predates_the_driver(&self) -> bool {
        self.has_sampled
            && self.current.as_ref().is_some_and(|(snapshot, _)| snapshot.gpus.is_empty())
    }
}
