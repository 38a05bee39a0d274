//! When the controller may be asked about one job. Thousands of nodes share it, so no job costs
//! more than one question a minute, and the pause grows for as long as nothing changes.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub struct Schedule {
    /// No question is asked before this, whatever happens.
    earliest: Duration,
    due: Duration,
    /// The pause after the next question.
    pause: Duration,
}

impl Schedule {
    /// For a job that is known to be running `now`.
    pub fn new(now: Duration) -> Self {
        Self { earliest: now, due: now + FIRST_PAUSE, pause: FIRST_PAUSE }
    }

    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.due
    }

    /// Makes the next question due as soon as one is allowed.
    pub fn hurry(&mut self) {
        self.due = self.earliest;
    }

    /// Its processes have stopped, gone or come back.
    pub fn saw_change(&mut self) {
        self.hurry();
        self.pause = FIRST_PAUSE;
    }

    /// Whether or not there was an answer.
    pub fn asked(&mut self, now: Duration) {
        self.earliest = now + FIRST_PAUSE;
        self.due = now + self.pause;
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which it asks in a quarter of an hour, if `event` happens in each second.
    fn questions(event: impl Fn(&mut Schedule, u64)) -> Vec<u64> {
        let mut schedule = Schedule::new(Duration::ZERO);
        let mut asked = Vec::new();
        for second in 0..900 {
            let now = Duration::from_secs(second);
            event(&mut schedule, second);
            if schedule.is_due(now) {
                schedule.asked(now);
                asked.push(second);
            }
        }
        asked
    }

    #[test]
    fn the_pause_grows_while_nothing_happens() {
        assert_eq!(questions(|_, _| {}), [60, 120, 240, 480, 780]);
    }

    #[test]
    fn nothing_brings_more_than_one_question_a_minute() {
        let each_minute: Vec<u64> = (0..900).step_by(60).collect();
        assert_eq!(questions(|schedule, _| schedule.hurry()), each_minute);
        assert_eq!(questions(|schedule, _| schedule.saw_change()), each_minute);
    }

    #[test]
    fn processes_that_go_away_start_the_pauses_anew() {
        let event = |schedule: &mut Schedule, second| {
            if second == 400 {
                schedule.saw_change();
            }
        };
        assert_eq!(questions(event), [60, 120, 240, 400, 460, 580, 820]);
    }
}
