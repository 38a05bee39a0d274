//! Which job each process of a sample belongs to. Each is looked up when it is first seen.

use std::collections::BTreeMap;

use gpu_sampler_accounting::{Census, Claim, Fate};
use gpu_sampler_os::procfs::ProcessStatus;

use crate::slurm::job::{self, Job};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// The job with this [tag](job::tag_of).
    Job(String),
    /// No job, and this user.
    User(Option<u32>),
    Unknown,
}

#[derive(Default)]
pub struct Owners {
    known: BTreeMap<(u32, u64), Owner>,
    /// The pids of the last sample.
    pids: BTreeMap<Owner, Vec<(u32, Fate)>>,
}

impl Owners {
    pub fn update(&mut self, census: &Census) {
        self.known.retain(|id, owner| census.remembers(*id) && *owner != Owner::Unknown);
        self.pids.clear();
        for pid in census.pids() {
            let Some((fate, lineage)) = census.find(pid).filter(|it| it.0 != Fate::Replaced) else {
                continue;
            };
            let Some(&id) = lineage.ids.first() else { continue };
            let owner = self.known.entry(id).or_insert_with(|| match job::tag_of(&lineage.ids) {
                Ok(Some(tag)) => Owner::Job(tag),
                Ok(None) => {
                    ProcessStatus::of(pid).map_or(Owner::Unknown, |it| Owner::User(user_of(&it)))
                }
                Err(_) => Owner::Unknown,
            });
            self.pids.entry(owner.clone()).or_default().push((pid, fate));
        }
    }

    /// A process of the job's user that is in no job may have escaped from this one.
    pub fn claim(&self, job: &Job) -> Claim {
        let mut claim = Claim::default();
        for (owner, pids) in &self.pids {
            match owner {
                Owner::Job(tag) if job.has_tag(tag) => claim.own.extend(pids.iter().copied()),
                Owner::Job(_) => {}
                Owner::User(uid) if *uid != job.uid => {}
                _ => claim.doubtful.extend(pids.iter().map(|(pid, _)| pid)),
            }
        }
        claim
    }
}

fn user_of(status: &ProcessStatus) -> Option<u32> {
    status.field("Uid")?.parse().ok()
}
