//! Which jobs `ON_IDLE` is due for. Pure.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::MOST_TRIES;
use crate::ids::Label;
use crate::present::{self, Idle, Runs};
use crate::slurm::SlurmJob;

/// A job or a task of an array, or all the parts of a heterogeneous job.
pub struct Candidate<'a> {
    /// What names exactly that to Slurm.
    pub label: Label,
    pub parts: Vec<&'a SlurmJob>,
    pub idle: Option<Idle>,
}

/// One job's unbroken idleness.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Spell {
    /// How often the action has succeeded in it.
    pub count: u32,
    /// In seconds of Unix time: when it last did, or was given up.
    done_at: Option<f64>,
    /// A moment of the spell, by which it is told from a later one.
    includes: f64,
    tries: u32,
}

pub fn candidates<'a>(runs: &Runs, running: &'a [SlurmJob], now: Timestamp) -> Vec<Candidate<'a>> {
    let whole = |job: &SlurmJob| match job.facts.label? {
        Label::Part(leader, _) => Some(Label::Plain(leader)),
        label => Some(label),
    };
    let groups: BTreeMap<_, _> = running
        .iter()
        .filter_map(|job| Some((whole(job)?, job)))
        .into_group_map()
        .into_iter()
        .collect();
    let candidate = |(label, parts): (Label, Vec<&'a SlurmJob>)| {
        let idle =
            |job: &&SlurmJob| present::idle(runs.get(&(job.id, job.started?))?, Some(job), now);
        let each: Option<Vec<Idle>> = parts.iter().map(idle).collect();
        Candidate { label, idle: each.and_then(|it| it.into_iter().reduce(Idle::and)), parts }
    };
    groups.into_iter().map(candidate).collect()
}

impl Candidate<'_> {
    /// A requeued job starts afresh.
    pub fn key(&self) -> String {
        format!(
            "{}.{}",
            self.label,
            self.parts.iter().filter_map(|job| job.started).min().unwrap_or(0)
        )
    }
}

impl Spell {
    /// The spell that `idle` is of, if the action is due in it. It is due after each `after` seconds.
    pub fn due(earlier: Option<&Self>, idle: Idle, after: f64, now: f64) -> Option<Self> {
        let is_too_soon = earlier.and_then(|it| it.done_at).is_some_and(|then| now - then < after);
        let same = earlier.filter(|it| idle.since <= it.includes).cloned();
        let spell = same.unwrap_or(Self { includes: idle.until - after / 2.0, ..Self::default() });
        (idle.seconds() >= after && !is_too_soon).then_some(spell)
    }

    /// Call it before the action, since the sweep may be killed in that. Returns false if it is given up for now.
    pub fn begin_try(&mut self, now: f64) -> bool {
        self.tries += 1;
        if self.tries > MOST_TRIES {
            (self.done_at, self.tries) = (Some(now), 0);
        }
        self.tries > 0
    }

    /// Only this counts, so that no job is cancelled after warnings that were never sent.
    pub fn succeed(&mut self, now: f64) {
        (self.count, self.done_at, self.tries) = (self.count + 1, Some(now), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minutes at which the action runs, each with its count, if a sweep runs every five minutes.
    fn actions(last_work: fn(u32) -> u32, fails: fn(u32) -> bool) -> Vec<(u32, u32)> {
        let (mut kept, mut ran) = (None, Vec::new());
        for minute in (0..300).step_by(5) {
            let now = f64::from(60 * minute);
            let idle = Idle { since: f64::from(60 * last_work(minute)), until: now };
            let Some(mut spell) = Spell::due(kept.as_ref(), idle, 3600.0, now) else { continue };
            if spell.begin_try(now) {
                ran.push((minute, spell.count + 1));
                if !fails(minute) {
                    spell.succeed(now);
                }
            }
            kept = Some(spell);
        }
        ran
    }

    #[test]
    fn it_runs_after_each_further_hour_and_any_work_resets_the_count() {
        let works_once = |minute| if minute < 130 { 0 } else { 129 };
        assert_eq!(actions(works_once, |_| false), [(60, 1), (120, 2), (190, 1), (250, 2)]);
    }

    #[test]
    fn a_failure_is_tried_again_a_few_times_and_does_not_count() {
        assert_eq!(
            actions(|_| 0, |minute| minute < 200),
            [(60, 1), (65, 1), (70, 1), (135, 1), (140, 1), (145, 1), (210, 1), (270, 2)]
        );
    }
}
