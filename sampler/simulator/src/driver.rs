//! The state of the one driver in this process: its scenario, and which faults are due.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::mischief;
use crate::scenario::{Action, Scenario, ScenarioError};

pub struct Driver {
    pub scenario: Arc<Scenario>,
    /// `nvmlInit` calls not yet shut down, and the process that made them.
    pub initialised: (u32, u32),
    /// How often each fault's call was made.
    matches: Vec<u64>,
    /// Tells when the scenario's file has changed.
    stamp: Option<[i64; 3]>,
}

static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);

pub fn lock() -> MutexGuard<'static, Option<Driver>> {
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes the built-in scenario or file `name` this process's driver.
pub fn install(name: &Path) -> Result<(), ScenarioError> {
    *lock() = Some(Driver::open(name)?);
    Ok(())
}

/// Does what the scenario has planned for `load` or `unload`.
pub fn pass(stage: &str) {
    let actions = lock().as_mut().map(|driver| driver.enter(stage, None)).unwrap_or_default();
    actions.iter().for_each(|action| mischief::perform(action, stage));
}

fn stamp(file: &Path) -> Option<[i64; 3]> {
    fs::metadata(file).ok().map(|file| [file.ino() as i64, file.ctime(), file.ctime_nsec()])
}

impl Driver {
    fn open(name: &Path) -> Result<Self, ScenarioError> {
        let stamp = stamp(name);
        let scenario = Arc::new(Scenario::open(name)?);
        let matches = vec![0; scenario.faults.len()];
        let mut driver = Self { scenario, initialised: (0, 0), matches, stamp };
        // Replaying the journal carries the counts over from earlier processes.
        let journal = driver.scenario.journal.as_ref().and_then(|p| fs::read_to_string(p).ok());
        for line in journal.unwrap_or_default().lines() {
            let mut words = line.split(' ').skip(1);
            let call = words.next().unwrap_or_default();
            driver.due(call, words.next().and_then(|gpu| gpu.parse().ok()));
        }
        Ok(driver)
    }

    /// Takes up a changed scenario file. A broken one leaves the old scenario in force.
    pub fn refresh(&mut self) {
        // A driver finds its GPUs as it starts, and the process may have been confined since it loaded.
        let looks_again = self.scenario.device_files && self.initialised.0 == 0;
        if let Some(file) = &self.scenario.file
            && (looks_again || stamp(file) != self.stamp)
            && let Ok(fresh) = Self::open(file)
        {
            *self = Self { initialised: self.initialised, ..fresh };
        }
    }

    /// Records a call, and returns the faults that strike it.
    pub fn enter(&mut self, call: &str, gpu: Option<usize>) -> Vec<Action> {
        if let Some(journal) = &self.scenario.journal
            && let Ok(mut file) = OpenOptions::new().append(true).create(true).open(journal)
        {
            let gpu = gpu.map_or("-".into(), |gpu| gpu.to_string());
            let _ = file.write_all(format!("{} {call} {gpu}\n", std::process::id()).as_bytes());
        }
        self.due(call, gpu)
    }

    fn due(&mut self, call: &str, gpu: Option<usize>) -> Vec<Action> {
        let mut actions = Vec::new();
        for (fault, matches) in self.scenario.faults.iter().zip(&mut self.matches) {
            if !fault.call.matches(call) || (fault.gpu.is_some() && fault.gpu != gpu) {
                continue;
            }
            *matches += 1;
            let (nth, every) =
                (matches.saturating_sub(fault.after), fault.every.map_or(1, u64::from));
            if nth > 0 && nth % every == 0 && fault.times.is_none_or(|times| nth / every <= times) {
                actions.push(fault.action.clone());
            }
        }
        actions
    }
}
