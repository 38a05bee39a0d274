//! Everything that is decided about one job, from its Prolog until its last record is safe.
//!
//! A pure state machine: [`Fact`]s go in, in any order and as often as they like, and [`Task`]s come
//! out. Every time counts from boot.
//!
//! A job whose Epilog never runs is found by a look every 20 s. If it has no step on the node, the
//! controller is asked, as often as the [`Schedule`] allows. Once that says that the job is over, or
//! has not answered for an hour, the job closes as [`Ending::Unseen`].

mod schedule;
#[cfg(test)]
mod tests;

use std::time::Duration;

use schedule::Schedule;

const SAVE_PAUSE: Duration = Duration::from_millis(900);
/// The pause between a running job's records doubles from the first to the longest.
const FIRST_POST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_POST_PAUSE: Duration = Duration::from_secs(120);
const LOOK_PAUSE_SECONDS: u64 = 20;
/// A question whose answer has not come by then is taken as lost.
const ANSWER_WAIT: Duration = Duration::from_secs(300);
/// How long a job that has ended waits for a last reading of the energy counters.
const LAST_READING_WAIT: Duration = Duration::from_secs(2);
/// A job without a step, about which the controller does not answer, is over after this long.
const MOST_DOUBT: Duration = Duration::from_secs(3600);
/// A last record that the outbox does not take is offered again after growing pauses, for an hour.
const CLOSE_PAUSE: Duration = Duration::from_secs(2);
const MOST_CLOSING: Duration = Duration::from_secs(3600);

/// What a look has found out about a job.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    HasStep,
    /// It has no step, and it was too early to ask the controller.
    NotAsked,
    /// The controller says so.
    Running,
    Over,
    NoAnswer,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fact {
    /// Its Epilog ran at this time.
    Epilog(Duration),
    /// A sample from after the Epilog has made its figures final.
    LastReading,
    /// A sample has one of its processes.
    Working,
    Looked(Verdict),
    /// A new job has been given one of its GPUs, which they cannot share.
    Rival,
    /// Its id has begun anew, the node has rebooted, or its Epilog's notice cannot be read.
    Gone,
    /// The question about its GPUs has ended.
    Devices {
        are_known: bool,
    },
    /// Its last record is in the outbox.
    Stored,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    /// The record ends at the Epilog.
    Epilog,
    /// The record is the one of the last [`Task::Confirm`].
    Unseen,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Task {
    /// Keep the record as it is now, since the job is known to be running.
    Confirm,
    /// Ask the controller which GPUs it has, and report [`Fact::Devices`].
    AskForDevices,
    /// Find out whether it is running, and report [`Fact::Looked`].
    Look { may_ask: bool },
    /// Write its files in the run folder.
    Save,
    /// Put its record so far in the outbox.
    Post,
    /// Put its last record in the outbox, and report [`Fact::Stored`] if that works.
    Close { ending: Ending, is_first_try: bool },
    /// Remove its files, and then the job.
    Forget,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    Running,
    Ended { at: Duration, is_read: bool },
    Closing { ending: Ending, since: Duration, try_at: Duration },
    Closed,
}

pub struct Life {
    phase: Phase,
    /// When the controller may be asked for the job's GPUs. `None` once they are known.
    devices: Option<Schedule>,
    devices_awaited_until: Option<Duration>,
    /// When it may be asked whether the job is running.
    questions: Schedule,
    look_at: Duration,
    look_awaited_until: Option<Duration>,
    /// Since when the job may be over.
    doubted: Option<Duration>,
    is_to_confirm: bool,
    save_at: Duration,
    post_at: Duration,
    post_pause: Duration,
}

impl Life {
    pub fn new(awaits_devices: bool, now: Duration) -> Self {
        let mut devices = Schedule::new(now);
        devices.hurry();
        Self {
            phase: Phase::Running,
            devices: awaits_devices.then_some(devices),
            devices_awaited_until: None,
            questions: Schedule::new(now),
            look_at: next_look(now),
            look_awaited_until: None,
            doubted: None,
            is_to_confirm: false,
            save_at: now,
            post_at: now + FIRST_POST_PAUSE,
            post_pause: FIRST_POST_PAUSE,
        }
    }

    /// While it may be over, its time counts as unmeasured, and not as idle.
    pub fn is_doubted(&self) -> bool {
        self.doubted.is_some()
    }

    /// Whether it is over, and so has no part in any later sample.
    pub fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::Closing { .. } | Phase::Closed)
    }

    pub fn learn(&mut self, fact: Fact, now: Duration) {
        match (fact, self.phase) {
            (Fact::Epilog(at), Phase::Running) => self.phase = Phase::Ended { at, is_read: false },
            (Fact::LastReading, Phase::Ended { at, .. }) => {
                self.phase = Phase::Ended { at, is_read: true };
            }
            (Fact::Working, Phase::Running) => self.saw_processes(),
            (Fact::Looked(verdict), Phase::Running) => self.judge(verdict, now),
            (Fact::Rival, Phase::Running) => {
                self.questions.hurry();
                self.look_at = now;
            }
            (Fact::Gone, Phase::Running) => self.close(Ending::Unseen, now),
            (Fact::Devices { are_known }, phase) => {
                self.devices_awaited_until = None;
                // A job that has ended does not wait for a second question.
                self.devices.take_if(|_| are_known || phase != Phase::Running);
            }
            (Fact::Stored, Phase::Closing { .. }) => self.phase = Phase::Closed,
            // It is repeated, or has come too late to matter.
            _ => {}
        }
    }

    /// Call it after each fact, and at least every two seconds, until it gives none or [`Task::Forget`].
    pub fn next(&mut self, now: Duration) -> Option<Task> {
        if self.devices_awaited_until.is_some_and(|until| now >= until) {
            self.learn(Fact::Devices { are_known: false }, now);
        }
        self.look_awaited_until.take_if(|until| now >= *until);
        if std::mem::take(&mut self.is_to_confirm) {
            return Some(Task::Confirm);
        }
        if !self.is_closing()
            && self.devices_awaited_until.is_none()
            && let Some(schedule) = self.devices.as_mut().filter(|it| it.is_due(now))
        {
            schedule.asked(now);
            self.devices_awaited_until = Some(now + ANSWER_WAIT);
            return Some(Task::AskForDevices);
        }
        self.close_if_due(now);
        match self.phase {
            Phase::Closed => return Some(Task::Forget),
            Phase::Closing { since, .. } if now > since + MOST_CLOSING => {
                return Some(Task::Forget);
            }
            Phase::Closing { ending, since, try_at } if now >= try_at => {
                let pause = CLOSE_PAUSE.max(now.saturating_sub(since) / 10);
                self.phase = Phase::Closing { ending, since, try_at: now + pause };
                return Some(Task::Close { ending, is_first_try: try_at == since });
            }
            Phase::Running if now >= self.look_at && self.look_awaited_until.is_none() => {
                return Some(self.look(now));
            }
            Phase::Running if now >= self.post_at => {
                self.post_at = now + self.post_pause;
                self.post_pause = LONGEST_POST_PAUSE.min(2 * self.post_pause);
                return Some(Task::Post);
            }
            _ => {}
        }
        let is_to_save = now >= self.save_at;
        if is_to_save {
            self.save_at = now + SAVE_PAUSE;
        }
        is_to_save.then_some(Task::Save)
    }

    fn look(&mut self, now: Duration) -> Task {
        self.look_at = next_look(now);
        self.look_awaited_until = Some(now + ANSWER_WAIT);
        Task::Look { may_ask: self.questions.is_due(now) }
    }

    fn judge(&mut self, verdict: Verdict, now: Duration) {
        self.look_awaited_until = None;
        match verdict {
            Verdict::HasStep => self.saw_processes(),
            Verdict::NotAsked => {}
            Verdict::Running => {
                self.questions.asked(now);
                self.confirm();
            }
            Verdict::Over => self.close(Ending::Unseen, now),
            Verdict::NoAnswer => {
                self.questions.asked(now);
                self.doubted.get_or_insert(now);
            }
        }
    }

    fn saw_processes(&mut self) {
        self.questions.saw_processes();
        self.confirm();
    }

    fn confirm(&mut self) {
        self.doubted = None;
        self.is_to_confirm = true;
    }

    fn close_if_due(&mut self, now: Duration) {
        match self.phase {
            Phase::Running if self.doubted.is_some_and(|since| now > since + MOST_DOUBT) => {
                self.close(Ending::Unseen, now);
            }
            Phase::Ended { at, is_read } => {
                let has_figures = is_read || now > at + LAST_READING_WAIT;
                if has_figures && self.devices_awaited_until.is_none() {
                    self.close(Ending::Epilog, now);
                }
            }
            _ => {}
        }
    }

    fn close(&mut self, ending: Ending, now: Duration) {
        self.phase = Phase::Closing { ending, since: now, try_at: now };
    }
}

/// All jobs are looked at in the same moment, so that one pass over `/proc` serves them.
fn next_look(now: Duration) -> Duration {
    Duration::from_secs((now.as_secs() / LOOK_PAUSE_SECONDS + 1) * LOOK_PAUSE_SECONDS)
}
