//! Which job each process of a sample belongs to. Each is looked up when it is first seen.

use std::collections::BTreeMap;
use std::io;

use gpu_sampler_accounting::{Census, Claim, Fate, ProcessId, Unowned};

use crate::slurm::job::Job;

#[derive(Default)]
pub struct Owners {
    /// The [tag](crate::slurm::job::tag_of) of each process's job, if it has one.
    known: BTreeMap<ProcessId, Option<String>>,
    /// The pids of the last sample, by that tag.
    of_jobs: BTreeMap<String, Vec<(u32, Fate)>>,
    /// Those of no job, each with its start time if it could be looked up.
    unowned: Vec<(u32, Fate, Option<u64>)>,
}

impl Owners {
    pub fn update(
        &mut self,
        census: &Census,
        tag_of: impl Fn(&[ProcessId]) -> io::Result<Option<String>>,
    ) {
        self.known.retain(|id, _| census.remembers(*id));
        self.of_jobs.clear();
        self.unowned.clear();
        for pid in census.pids() {
            let Some((fate, lineage)) = census.find(pid) else { continue };
            let id = lineage.ids.first().copied();
            if let Some(id) = id.filter(|id| !self.known.contains_key(id))
                && let Ok(tag) = tag_of(&lineage.ids)
            {
                self.known.insert(id, tag);
            }
            match (id.and_then(|id| self.known.get(&id)?.clone()), fate, id) {
                // Its pid is another's by now, or it was gone before the first job began.
                (_, Fate::Replaced, _) | (_, Fate::Exited, None) => {}
                (Some(tag), ..) => self.of_jobs.entry(tag).or_default().push((pid, fate)),
                (None, ..) => self.unowned.push((pid, fate, id.map(|id| id.1))),
            }
        }
    }

    pub fn claim(&self, job: &Job) -> Claim {
        let own =
            self.of_jobs.iter().filter(|(tag, _)| job.has_tag(tag)).flat_map(|(_, pids)| pids);
        let unowned = |&(pid, fate, started): &(u32, Fate, Option<u64>)| {
            let is_younger =
                started.is_some_and(|it| gpu_sampler_os::procfs::time_of(it) >= job.began);
            (pid, Unowned { fate, is_younger })
        };
        Claim {
            own: own.copied().collect(),
            unowned: self.unowned.iter().map(unowned).collect(),
            ..Claim::default()
        }
    }
}
