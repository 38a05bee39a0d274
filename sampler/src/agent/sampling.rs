//! The thread that holds the client. It is the only one that waits for the driver.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use gpu_sampler_accounting::Census;
use gpu_sampler_client::{Client, GpuId, Settings};

use super::caller::Caller;
use super::events::{Attempt, Event};
use super::planner::Rearm;
use super::threads::spawn;
use crate::off_switch;
use crate::slurm::NODE;

/// The client takes at most a second to end its sampler.
const FINISH_WAIT: Duration = Duration::from_secs(2);

enum Work {
    Sample { leader: Arc<Caller>, meters: bool, rearm: Option<Rearm> },
    Release,
}

pub struct Sampling {
    work: Sender<Work>,
    /// Cuts an attempt short.
    cancel: Arc<AtomicBool>,
    /// Closes when the thread has ended.
    ended: Receiver<()>,
}

impl Sampling {
    /// `suspects` are the GPUs that an earlier agent had set aside.
    pub fn start(events: Sender<Event>, suspects: Vec<GpuId>) -> io::Result<Self> {
        let ((work, orders), (alive, ended)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::bounded(0));
        let cancel = Arc::<AtomicBool>::default();
        let mut thread =
            Thread { client: None, census: Arc::default(), suspects, cancel: cancel.clone() };
        spawn(move || {
            for event in orders.iter().filter_map(|work| thread.perform(work)) {
                let _ = events.send(event);
            }
            drop(thread);
            drop(alive);
        })?;
        Ok(Self { work, cancel, ended })
    }

    pub fn begin(&self, leader: Arc<Caller>, meters: bool, rearm: Option<Rearm>) {
        let _ = self.work.send(Work::Sample { leader, meters, rearm });
    }

    pub fn release(&self) {
        self.cancel.store(true, Ordering::Relaxed);
        let _ = self.work.send(Work::Release);
    }

    /// Lets go of the driver.
    pub fn finish(self) {
        self.cancel.store(true, Ordering::Relaxed);
        drop(self.work);
        let _ = self.ended.recv_timeout(FINISH_WAIT);
    }
}

struct Thread {
    client: Option<Client>,
    census: Arc<Census>,
    suspects: Vec<GpuId>,
    cancel: Arc<AtomicBool>,
}

impl Thread {
    /// `None` for an attempt that was cut short.
    fn perform(&mut self, work: Work) -> Option<Event> {
        let Work::Sample { leader, meters, rearm } = work else {
            if let Some(client) = &mut self.client {
                client.release();
            }
            self.cancel.store(false, Ordering::Relaxed);
            let is_clear = self.client.as_ref().is_none_or(|client| client.status().stuck == 0);
            return Some(Event::Released { is_clear });
        };
        let mut settings = leader.settings.clone();
        settings.disable = false;
        off_switch::drop_ended_holds(&settings.run_dir);
        let client = self.client_for(settings);
        match rearm {
            Some(Rearm::Strikes) => client.forgive_strikes(),
            Some(Rearm::Everything) => client.rearm(),
            None => {}
        }
        let outcome = if meters { client.sample_for_totals() } else { client.list_processes() };
        let (ended, status, has_given_up) =
            (gpu_sampler_os::procfs::since_boot(), client.status(), client.has_given_up());
        if let Ok(sample) = &outcome {
            self.census = self.census.next(sample, ended, &NODE).into();
        }
        let attempt = Attempt { ended, outcome, census: self.census.clone(), status, has_given_up };
        (!self.cancel.load(Ordering::Relaxed)).then(|| Event::Attempted(attempt.into()))
    }

    fn client_for(&mut self, settings: Settings) -> &mut Client {
        self.client.take_if(|client| !client.settings().has_driver_of(&settings));
        let client = self.client.get_or_insert_with(|| {
            let mut client = Client::unlisted(settings.clone());
            client.cancel_with(self.cancel.clone());
            for gpu in std::mem::take(&mut self.suspects) {
                client.suspect(gpu);
            }
            client
        });
        client.reconfigure(settings);
        client
    }
}
