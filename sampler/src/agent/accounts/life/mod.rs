//! Everything that is decided about one job, from its Prolog until its last record is safe.
//!
//! A pure state machine: [`Fact`]s go in, in any order and as often as they like, and [`Task`]s come
//! out. Every time counts from boot.
//!
//! Only Slurm can tell whether a job that is not seen running is suspended, over, or merely idle. So the
//! controller is asked about a job whose processes have stopped, or that has had no step for 20 s, as often
//! as the [`Schedule`] allows. It is asked once more at the end of a job that it has not vouched for.
//!
//! That also finds a job whose Epilog never runs. It ends as the controller says. If that has forgotten
//! it, or has not answered for an hour, it closes as [`Ending::Unseen`].

mod schedule;
#[cfg(test)]
mod tests;

use std::time::Duration;

use schedule::Schedule;

const SAVE_PAUSE: Duration = Duration::from_millis(900);
/// The pause between a running job's records doubles from the first to the longest.
const FIRST_POST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_POST_PAUSE: Duration = Duration::from_secs(120);
/// A job that has lost its last step is usually over, and its Epilog comes within this time.
const EPILOG_WAIT: Duration = Duration::from_secs(20);
/// A suspension that is this short would not show in Slurm's whole seconds.
const MOST_UNVOUCHED: Duration = Duration::from_secs(2);
/// A question whose answer has not come by then is taken as lost.
const ANSWER_WAIT: Duration = Duration::from_secs(300);
/// How long a job that has ended waits for a last reading of the energy counters.
const LAST_READING_WAIT: Duration = Duration::from_secs(3);
/// A job without a step, about which the controller does not answer, is over after this long.
const MOST_DOUBT: Duration = Duration::from_secs(3600);
/// A last record that the outbox does not take is offered again after growing pauses, for an hour.
const CLOSE_PAUSE: Duration = Duration::from_secs(2);
const MOST_CLOSING: Duration = Duration::from_secs(3600);

/// What the node's processes show of a job.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Presence {
    Running,
    /// By Slurm or by its user.
    Stopped,
    /// It has no step.
    Absent,
}

/// What the controller says of it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    /// It is running or suspended.
    Lives,
    Over,
    NoAnswer,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fact {
    /// It ended at this time, as its Epilog or the controller says.
    Epilog(Duration),
    /// A sample from after that has made its figures final.
    LastReading,
    Seen(Presence),
    Answered(Verdict),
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
    /// Ask the controller how it stands, and report [`Fact::Answered`].
    Ask,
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
    answer_awaited_until: Option<Duration>,
    presence: Presence,
    /// Since the controller's last answer: for how long it was not seen running, and since when it is not.
    unvouched: Duration,
    away_since: Option<Duration>,
    /// No question is asked about a job without a step before this.
    epilog_due: Duration,
    /// Since when the controller has not answered about a job that is not seen running.
    doubted: Option<Duration>,
    is_to_confirm: bool,
    save_at: Duration,
    post_at: Duration,
    post_pause: Duration,
}

impl Life {
    /// For a job that was `last_seen` by this agent or an earlier one.
    pub fn new(
        awaits_devices: bool,
        is_unvouched: bool,
        last_seen: Duration,
        now: Duration,
    ) -> Self {
        let mut devices = Schedule::new(now);
        devices.hurry();
        Self {
            phase: Phase::Running,
            devices: awaits_devices.then_some(devices),
            devices_awaited_until: None,
            questions: Schedule::new(now),
            answer_awaited_until: None,
            presence: Presence::Running,
            unvouched: if is_unvouched { Duration::MAX } else { Duration::ZERO },
            away_since: Some(last_seen),
            epilog_due: now,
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

    /// Whether it may have been suspended before `now`, and the controller has not said since.
    pub fn is_unvouched(&self, now: Duration) -> bool {
        let away = self.away_since.map_or(Duration::ZERO, |since| now.saturating_sub(since));
        self.unvouched.saturating_add(away) > MOST_UNVOUCHED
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
            (Fact::Seen(presence), Phase::Running) => self.see(presence, now),
            (Fact::Answered(verdict), Phase::Running | Phase::Ended { .. }) => {
                self.judge(verdict, now)
            }
            (Fact::Rival, Phase::Running) => {
                self.questions.hurry();
                self.epilog_due = now;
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
        if self.answer_awaited_until.is_some_and(|until| now >= until) {
            self.learn(Fact::Answered(Verdict::NoAnswer), now);
        }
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
        if self.answer_awaited_until.is_none() && self.has_question(now) {
            self.questions.asked(now);
            self.answer_awaited_until = Some(now + ANSWER_WAIT);
            return Some(Task::Ask);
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

    fn has_question(&self, now: Duration) -> bool {
        let has_reason = match (self.phase, self.presence) {
            (Phase::Ended { at, .. }, _) => return self.is_unvouched(at),
            (Phase::Running, Presence::Running) => self.is_unvouched(now),
            (Phase::Running, Presence::Stopped) => true,
            (Phase::Running, Presence::Absent) => now >= self.epilog_due,
            _ => false,
        };
        has_reason && self.questions.is_due(now)
    }

    fn see(&mut self, presence: Presence, now: Duration) {
        if std::mem::replace(&mut self.presence, presence) != presence {
            self.epilog_due = now + EPILOG_WAIT;
            self.questions.saw_change();
        }
        // However short the stop, the job's figures are in doubt until the controller has answered.
        if presence == Presence::Stopped {
            self.unvouched = Duration::MAX;
        }
        self.is_to_confirm = presence != Presence::Absent;
        if presence != Presence::Running {
            self.away_since.get_or_insert(now);
        } else if let Some(since) = self.away_since.take() {
            self.unvouched = self.unvouched.saturating_add(now.saturating_sub(since));
            self.doubted = None;
        }
    }

    fn judge(&mut self, verdict: Verdict, now: Duration) {
        self.answer_awaited_until = None;
        // A job that has ended does not wait for a second question.
        if verdict != Verdict::NoAnswer || self.phase != Phase::Running {
            self.unvouched = Duration::ZERO;
            self.away_since = self.away_since.map(|_| now);
            self.doubted = None;
        }
        match verdict {
            _ if self.phase != Phase::Running => {}
            Verdict::Lives => self.is_to_confirm = true,
            Verdict::Over => self.close(Ending::Unseen, now),
            Verdict::NoAnswer if self.presence == Presence::Running => {}
            Verdict::NoAnswer => _ = self.doubted.get_or_insert(now),
        }
    }

    fn close_if_due(&mut self, now: Duration) {
        let is_long_doubted = self.doubted.is_some_and(|since| now > since + MOST_DOUBT);
        match self.phase {
            Phase::Running if is_long_doubted && self.presence == Presence::Absent => {
                self.close(Ending::Unseen, now);
            }
            Phase::Ended { at, is_read } => {
                let has_figures = is_read || now > at + LAST_READING_WAIT;
                if has_figures && self.devices_awaited_until.or(self.answer_awaited_until).is_none()
                {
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
