//! The ids of jobs, in every spelling that `squeue` and `sacct` print.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// What Slurm calls exactly one job, task or part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Label {
    Plain(u32),
    /// Of an array.
    Task(u32, u32),
    /// Of a heterogeneous job.
    Part(u32, u32),
}

impl Label {
    /// `None` also for a range of tasks that have not started.
    pub fn parse(text: &str) -> Option<Self> {
        match (text.split_once('_'), text.split_once('+')) {
            (Some((array, task)), _) => Some(Self::Task(number(array)?, number(task)?)),
            (_, Some((leader, part))) => Some(Self::Part(number(leader)?, number(part)?)),
            _ => number(text).map(Self::Plain),
        }
    }

    /// The id of the whole array or heterogeneous job.
    pub fn leader(self) -> u32 {
        let (Self::Plain(id) | Self::Task(id, _) | Self::Part(id, _)) = self;
        id
    }
}

impl fmt::Display for Label {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Plain(id) => write!(out, "{id}"),
            Self::Task(array, task) => write!(out, "{array}_{task}"),
            Self::Part(leader, part) => write!(out, "{leader}+{part}"),
        }
    }
}

/// What a user asks for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Wanted {
    /// A job, or all the tasks or parts that have it as their leader.
    Whole(u32),
    /// The job with this raw id, even if an array has it too.
    Raw(u32),
    One(Label),
    /// Of an array: ranges, each with its stride.
    Tasks(u32, Vec<(RangeInclusive<u32>, u32)>),
}

impl Wanted {
    /// One word may name several, with commas between them. A step stands for its job.
    pub fn parse_all(word: &str) -> Result<Vec<Self>, String> {
        let mut depth = 0;
        let is_separator = |character: char| {
            depth += i32::from(character == '[') - i32::from(character == ']');
            depth == 0 && (character == ',' || character.is_whitespace())
        };
        let texts = word.split(is_separator).filter(|text| !text.is_empty());
        let all: Option<Vec<Self>> = texts.map(Self::parse).collect();
        all.filter(|all| !all.is_empty()).ok_or_else(|| {
            format!(
                "{word:?} is no job id. Write one such as 1234, or 1234_7 for a task of an array"
            )
        })
    }

    pub fn leader(&self) -> u32 {
        match self {
            Self::Whole(id) | Self::Raw(id) | Self::Tasks(id, _) => *id,
            Self::One(label) => label.leader(),
        }
    }

    /// Whether it takes in the job with this raw `id`, and this `label` if that is known.
    pub fn takes(&self, id: u32, label: Option<Label>) -> bool {
        match (self, label) {
            (Self::Whole(wanted), _) => *wanted == id || label.map(Label::leader) == Some(*wanted),
            (Self::Raw(wanted), _) => *wanted == id,
            (Self::One(wanted), label) => label == Some(*wanted),
            (Self::Tasks(wanted, ranges), Some(Label::Task(array, task))) => {
                let has = |(range, stride): &(RangeInclusive<u32>, u32)| {
                    range.contains(&task) && (task - range.start()).is_multiple_of(*stride)
                };
                *wanted == array && ranges.iter().any(has)
            }
            (Self::Tasks(..), _) => false,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (job, step) = text.split_once('.').unwrap_or((text, "0"));
        let is_step = |it: char| it.is_ascii_alphanumeric() || it == '+';
        let job = Some(job).filter(|_| !step.is_empty() && step.chars().all(is_step))?;
        match (Label::parse(job), job.split_once('_')) {
            (Some(Label::Plain(id)), _) => Some(Self::Whole(id)),
            (Some(label), _) => Some(Self::One(label)),
            (None, Some((array, "*"))) => number(array).map(Self::Whole),
            (None, Some((array, tasks))) => {
                let list = tasks.strip_prefix('[')?.strip_suffix(']')?.split('%').next()?;
                Some(Self::Tasks(
                    number(array)?,
                    list.split(',').map(range).collect::<Option<_>>()?,
                ))
            }
            (None, None) => None,
        }
    }
}

impl fmt::Display for Wanted {
    /// As Slurm's commands take it. A list of tasks becomes their whole array.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::One(label) => write!(out, "{label}"),
            other => write!(out, "{}", other.leader()),
        }
    }
}

fn range(text: &str) -> Option<(RangeInclusive<u32>, u32)> {
    let (ends, stride) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = ends.split_once('-').unwrap_or((ends, ends));
    Some((number(first)?..=number(last)?, number(stride)?))
}

fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_takes_just_its_jobs() {
        let jobs = [(7, "7_9"), (8, "7_1"), (9, "7_3"), (20, "20+0"), (21, "20+1"), (30, "30")];
        for (word, ids) in [
            ("7", &[7, 8, 9][..]),
            ("7_*", &[7, 8, 9]),
            ("8", &[8]),
            ("7_9.batch", &[7]),
            ("7_[1-5:4,9%2],30", &[7, 8, 30]),
            ("20", &[20, 21]),
            ("20+1.0 30.extern\r", &[21, 30]),
        ] {
            let wanted = Wanted::parse_all(word).unwrap();
            let is_taken = |(id, label): &&(u32, &str)| {
                wanted.iter().any(|it| it.takes(*id, Label::parse(label)))
            };
            assert_eq!(
                jobs.iter().filter(is_taken).map(|it| it.0).collect::<Vec<_>>(),
                ids,
                "{word}"
            );
        }
        for word in ["", "+7", "7_", "7_[1-", "7.", "x", "99999999999"] {
            assert!(Wanted::parse_all(word).is_err(), "{word}");
        }
    }
}
