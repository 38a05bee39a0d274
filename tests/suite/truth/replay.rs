//! Takes a world through the product's own schedule, attribution, census and ledger, on a simulated
//! clock.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use gpu_sampler_accounting::schedule::Schedule;
use gpu_sampler_accounting::{Census, Evidence, Host, Ledger, Roster};
use gpu_sampler_client::{Gpu, GpuStatus, Members, Problem, ProblemKind, Process, Sample, Totals};
use gpu_sampler_os::procfs::Stat;
use gpu_sampler_serve::backend::attribution::{Attribution, Doubt, Usage};
use gpu_sampler_simulator::history::{self, Work};
use gpu_sampler_tests::truth::uuid;

use super::world::{Fault, Kin, ROOT, ROOT_STARTS, Rule, SHELL, World};

struct Machine<'a> {
    world: &'a World,
    work: Vec<Vec<Work>>,
    now: Cell<u64>,
}

pub fn totals(world: &World) -> Totals {
    let (epoch, start) = (Instant::now(), world.job.start);
    let at = |time| epoch + Duration::from_millis(time);
    let ms = Duration::from_millis;
    let work = (0..world.gpus.len()).map(|gpu| world.work_on(gpu)).collect();
    let machine = Machine { world, work, now: Cell::new(ROOT_STARTS) };
    let members =
        if world.rule == Rule::Tree { Members::Tree(ROOT) } else { Members::Cgroup("/job".into()) };
    let mut roster = Roster::new(members, &machine).unwrap();
    let mut ledger = Ledger::new(ms(start));
    if let Some(given) = &world.given {
        ledger.give(given.iter().copied().map(uuid).collect(), true);
    }
    let mut schedule = Schedule::new(Duration::from_millis(world.interval), 0.5);
    schedule.begin(at(start - 10 - start % 150));
    schedule.serve_jobs(true);
    schedule.hurry();

    let (mut samplers, mut census, mut now, mut has_ended) =
        (Vec::new(), Census::default(), start, false);
    while !ledger.is_sealed() {
        now = now.max((schedule.due().unwrap() - epoch).as_millis() as u64 + 1);
        now = world
            .time_of(Fault::HostStopped)
            .filter(|it| it.contains(&now))
            .map_or(now, |it| it.end);
        if !has_ended && now + world.latency > world.job.end {
            has_ended = true;
            ledger.end(ms(world.job.end));
            let is_fresh =
                ledger.sampled_at().is_some_and(|then| ms(world.job.end) <= then + ms(250));
            if is_fresh || world.has(Fault::HostStopped, world.job.end) {
                break;
            }
            schedule.hurry();
            now = now.min(world.job.end);
            continue;
        }
        schedule.begin(at(now));
        machine.now.set(now);
        samplers.resize_with(world.gpus.len(), Attribution::default);
        let sample = machine.sample(&mut samplers);
        now += world.latency;
        machine.now.set(now);
        if world.has(Fault::DriverDown, now) {
            samplers.clear();
            ledger.miss(ms(now), Problem::new(ProblemKind::Crash, "crash"));
        } else {
            census = census.next(&sample, ms(now), &machine);
            let claim = &roster.claim(&census, &machine);
            ledger.add(
                ms(now),
                Evidence { sample: &sample, census: &census, claim },
                schedule.pace,
            );
        }
    }
    ledger.seal();
    ledger.totals(ms(now))
}

impl Machine<'_> {
    fn has(&self, fault: Fault) -> bool {
        self.world.has(fault, self.now.get())
    }

    fn living(&self) -> impl Iterator<Item = &super::world::Process> {
        self.world.processes.iter().filter(|process| process.life.contains(&self.now.get()))
    }

    fn sample(&self, samplers: &mut [Attribution]) -> Sample {
        let mut sample = Sample::default();
        sample.driver.library = Some("simulated".into());
        for (index, sampler) in samplers.iter_mut().enumerate() {
            let mut gpu = Gpu::default();
            (gpu.index, gpu.uuid) = (index as u32, Some(uuid(index)));
            let kind = self.read(index, sampler, &mut gpu);
            sample.problems.extend(kind.map(|kind| Problem::new(kind, "fault").on(gpu.id())));
            sample.gpus.push(gpu);
        }
        sample
    }

    fn read(&self, index: usize, sampler: &mut Attribution, gpu: &mut Gpu) -> Option<ProblemKind> {
        let (now, work, draw) = (self.now.get(), &self.work[index], self.world.gpus[index].draw);
        if self.has(Fault::Lost(index)) {
            gpu.status = GpuStatus::Lost;
            return Some(ProblemKind::GpuLost);
        }
        gpu.power_milliwatts =
            (!self.has(Fault::NoPower(index))).then(|| history::power(work, draw, now));
        gpu.energy_millijoules = (!self.has(Fault::NoCounter(index))).then(|| self.counter(index));
        let listed = |process: &super::world::Process| {
            let mut listed = Process::default();
            (listed.pid, listed.memory_bytes, listed.kinds.compute) =
                (process.pid, Some(process.bytes), true);
            listed
        };
        let list = self.living().filter(|process| process.gpu == index).map(listed).collect();
        gpu.processes = (!self.has(Fault::NoList(index))).then_some(list);

        let window = sampler.window(Duration::from_millis(now)).as_millis() as u64;
        gpu.window_milliseconds = window as u32;
        if self.has(Fault::RowsFail(index)) {
            return Some(ProblemKind::QueryFailed);
        }
        let rows = history::rows(work, now - window, now)
            .into_iter()
            .filter(|_| !self.has(Fault::NoRows(index)));
        let usage = Usage {
            rows: rows.map(|(pid, sm, _)| (pid, [Some(sm as u8), None, None, None])).collect(),
            has_junk: false,
            busy_percent: Some(history::utilization(work, now) as u8),
        };
        let exists = |pid| self.living().any(|process| process.pid == pid);
        match sampler.apply(gpu, usage, Duration::from_millis(now), exists) {
            _ if gpu.processes.is_none() => Some(ProblemKind::QueryFailed),
            Some(Doubt::BusyWithoutRows) if gpu.processes != Some(vec![]) => {
                Some(ProblemKind::Implausible)
            }
            doubt => doubt.map(|_| ProblemKind::Unattributed),
        }
    }

    fn counter(&self, index: usize) -> u64 {
        let (now, gpu) = (self.now.get(), &self.world.gpus[index]);
        let energy = |time| history::energy(&self.work[index], gpu.draw, gpu.counter_step, time);
        let stall = self.world.time_of(Fault::CounterStalls(index)).unwrap_or(0..0);
        let shown = |time: u64| {
            energy(time) - (energy(time.min(stall.end)) - energy(time.min(stall.start)))
        };
        match self.world.time_of(Fault::CounterIsReset(index)).filter(|it| it.contains(&now)) {
            Some(reset) => shown(now) - shown(reset.start),
            None => 1_000_000_000 + shown(now),
        }
    }

    fn can_read(&self) -> io::Result<()> {
        if self.has(Fault::OutOfDescriptors) {
            Err(io::Error::from_raw_os_error(libc::EMFILE))
        } else {
            Ok(())
        }
    }
}

impl Host for Machine<'_> {
    fn stat(&self, pid: u32) -> io::Result<Option<Stat>> {
        self.can_read()?;
        let stat = |parent, session, started: u64| Stat {
            is_stopped: false,
            has_exited: false,
            parent,
            session,
            started: started / 10,
        };
        Ok(match pid {
            1 => Some(stat(0, 1, 0)),
            SHELL => Some(stat(1, SHELL, 1000)),
            ROOT => Some(stat(SHELL, SHELL, ROOT_STARTS)),
            _ => self.living().find(|process| process.pid == pid).map(|process| {
                let parent = match process.kin {
                    Kin::Job => ROOT,
                    Kin::Orphan => 1,
                    Kin::Stranger => SHELL,
                };
                stat(parent, SHELL, process.life.start)
            }),
        })
    }

    fn cgroups_of(&self, _: u32) -> io::Result<String> {
        self.can_read().map(|()| "0::/".into())
    }

    fn pids_in(&self, _: &Path) -> io::Result<BTreeSet<u32>> {
        self.can_read()?;
        Ok(self.living().filter(|it| it.kin != Kin::Stranger).map(|it| it.pid).collect())
    }

    fn ticks(&self) -> u64 {
        self.now.get() / 10 + 1
    }

    fn shares_pids(&self) -> bool {
        true
    }

    fn is_shepherd(&self, _: u32) -> bool {
        false
    }
}
