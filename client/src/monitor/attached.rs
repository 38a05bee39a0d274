//! A job's roster and ledger, as the thread that samples and the job's owner share them.

use std::io;
use std::sync::Weak;

use gpu_sampler_accounting::{Checkpoint, Kinship, Ledger, Linux, Roster, Series, check_cgroup};

use crate::fork::Guarded;
use crate::{Members, Scope, Source, procfs};

pub struct Attached {
    /// Only the thread that samples takes this, since it reads files under it.
    pub roster: Guarded<Roster>,
    /// As it was before any sample, which tells who the job is.
    pub first_roster: Roster,
    pub kinship: Kinship,
    /// The jobs that were attached before it, and have processes in common with it.
    pub kin: Vec<Weak<Attached>>,
    /// Its clock counts from boot.
    pub ledger: Guarded<Ledger>,
    /// That of a checkpoint, where it counts and not the monitor's.
    pub earlier_source: Option<Source>,
    pub series: Option<Guarded<Series>>,
}

impl Attached {
    pub fn new(members: Members) -> io::Result<Self> {
        if let Members::Cgroup(folder) = &members {
            check_cgroup(folder)?;
        }
        Ok(Self::of(Roster::new(members, &Linux::PLAIN)?, Ledger::new(procfs::since_boot()), None))
    }

    pub fn resumed(bytes: &[u8]) -> io::Result<Self> {
        let mut checkpoint = Checkpoint::from_bytes(bytes)?;
        checkpoint.resume(procfs::since_boot());
        let Checkpoint { source, roster, ledger, .. } = checkpoint;
        let keeps_source = ledger.is_sealed() || source == Source::Simulated;
        Ok(Self::of(roster, ledger, keeps_source.then_some(source)))
    }

    pub fn within(self, scope: Scope) -> Self {
        self.with_ledger(|ledger| ledger.set_scope(scope));
        self
    }

    /// For the part of this job that begins now.
    pub fn window(&self) -> Self {
        let now = procfs::since_boot();
        let ledger = self.with_ledger(|ledger| ledger.window(now));
        let ledger = ledger.unwrap_or_else(|| Ledger::new(now).window(now));
        Self::of(self.first_roster.clone(), ledger, None)
    }

    fn of(first_roster: Roster, ledger: Ledger, earlier_source: Option<Source>) -> Self {
        let roster = Guarded::new(first_roster.clone());
        let kinship = first_roster.kinship(&Linux::PLAIN);
        Self {
            roster,
            first_roster,
            kinship,
            kin: Vec::new(),
            ledger: Guarded::new(ledger),
            earlier_source,
            series: None,
        }
    }

    /// `None` only in a copy of the host that was forked while a sample was being booked.
    pub fn with_ledger<T>(&self, work: impl FnOnce(&mut Ledger) -> T) -> Option<T> {
        self.ledger.lock().map(|mut ledger| work(&mut ledger))
    }

    pub fn is_sealed(&self) -> bool {
        self.ledger.lock().is_none_or(|ledger| ledger.is_sealed())
    }
}
