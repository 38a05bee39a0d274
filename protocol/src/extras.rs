//! The figures that follow a sample's fixed fields. Each carries its number, so that a reader can skip
//! one that it does not know, and a new one needs no new version.

use crate::figures::FIGURES;
use crate::message::{Answer, Extra};
use crate::{Error, Gpu, GpuStatus, Process, limits};

/// The GPU's unlisted processes are known. It comes before any of them.
const KNOWS_UNLISTED: u16 = 0;
const HAS_HIDDEN_SLICES: u16 = 1;
/// Adds an unlisted process with this SM use. They come by rising pid.
const UNLISTED_SM: u16 = 2;
const MEMORY_BANDWIDTH: u16 = 3;
const ENCODER: u16 = 4;
const DECODER: u16 = 5;
const HAS_ONLY_DEVICE_USE: u16 = 6;
const OCCUPANCY: u16 = 7;
/// The figures that a GPU which has not answered may have.
const OUTLIVE_A_GPU: [&str; 3] = ["vendor", "last_xid", "xid_errors"];

impl Answer {
    /// As it is sent.
    #[must_use]
    pub fn with_extras_apart(self) -> Self {
        let Self::Sample { sample, worn_out } = self else { return self };
        let extras = sample.gpus.iter().flat_map(extras_of).collect();
        Self::SampleWithExtras { sample, worn_out, extras }
    }

    /// As the client uses it. Fails on an extra that cannot be true.
    pub fn with_extras_joined(self) -> Result<Self, Error> {
        let Self::SampleWithExtras { mut sample, worn_out, extras } = self else { return Ok(self) };
        for extra in extras {
            let gpu = sample.gpus.iter_mut().find(|gpu| gpu.index == extra.gpu);
            let has_answered = gpu.as_ref().is_some_and(|gpu| gpu.status == GpuStatus::Ok);
            let joined = match FIGURES.iter().find(|figure| figure.number == extra.figure) {
                Some(figure) => {
                    let may_have_it =
                        extra.pid == 0 && (has_answered || OUTLIVE_A_GPU.contains(&figure.key));
                    let gpu = gpu.filter(|_| may_have_it && extra.value <= figure.most);
                    gpu.map(|gpu| (figure.set)(gpu, Some(extra.value)))
                }
                None if extra.figure <= OCCUPANCY => {
                    gpu.filter(|_| has_answered).and_then(|gpu| join(gpu, extra))
                }
                // A newer sampler's.
                None => Some(()),
            };
            joined.ok_or(Error::Implausible("extra figure"))?;
        }
        Ok(Self::Sample { sample, worn_out })
    }
}

fn extras_of(gpu: &Gpu) -> Vec<Extra> {
    let mut extras = Vec::new();
    let mut add = |pid, figure, value: Option<u8>| {
        extras.extend(value.map(|value| Extra {
            gpu: gpu.index,
            pid,
            figure,
            value: value.into(),
        }));
    };
    add(0, KNOWS_UNLISTED, gpu.unlisted_processes.is_some().then_some(1));
    add(0, HAS_HIDDEN_SLICES, gpu.has_hidden_slices.then_some(1));
    add(0, HAS_ONLY_DEVICE_USE, gpu.has_only_device_use.then_some(1));
    for process in gpu.unlisted_processes.iter().flatten() {
        add(process.pid, UNLISTED_SM, process.sm_percent);
    }
    for process in [&gpu.processes, &gpu.unlisted_processes].into_iter().flatten().flatten() {
        add(process.pid, MEMORY_BANDWIDTH, process.memory_bandwidth_percent);
        add(process.pid, ENCODER, process.encoder_percent);
        add(process.pid, DECODER, process.decoder_percent);
        add(process.pid, OCCUPANCY, process.occupancy_percent);
    }
    for figure in FIGURES {
        extras.extend((figure.get)(gpu).map(|value| Extra {
            gpu: gpu.index,
            pid: 0,
            figure: figure.number,
            value,
        }));
    }
    extras
}

/// `None` if it cannot be true.
fn join(gpu: &mut Gpu, Extra { pid, figure, value, .. }: Extra) -> Option<()> {
    let percent = Some(u8::try_from(value).ok().filter(|percent| *percent <= 100)?);
    match figure {
        KNOWS_UNLISTED => gpu.unlisted_processes = Some(Vec::new()),
        HAS_HIDDEN_SLICES => gpu.has_hidden_slices = true,
        HAS_ONLY_DEVICE_USE => gpu.has_only_device_use = true,
        UNLISTED_SM => {
            let unlisted = gpu.unlisted_processes.as_mut()?;
            let least = unlisted.last().map_or(1, |last| last.pid + 1);
            let is_new =
                (least..=limits::PID).contains(&pid) && find(&mut gpu.processes, pid).is_none();
            if !is_new || unlisted.len() == limits::PROCESSES {
                return None;
            }
            unlisted.push(Process { pid, sm_percent: percent, ..Process::default() });
        }
        _ => {
            let process =
                find(&mut gpu.processes, pid).or(find(&mut gpu.unlisted_processes, pid))?;
            match figure {
                MEMORY_BANDWIDTH => process.memory_bandwidth_percent = percent,
                ENCODER => process.encoder_percent = percent,
                DECODER => process.decoder_percent = percent,
                _ => process.occupancy_percent = percent,
            }
        }
    }
    Some(())
}

fn find(sorted: &mut Option<Vec<Process>>, pid: u32) -> Option<&mut Process> {
    let sorted = sorted.as_mut()?;
    let place = sorted.binary_search_by_key(&pid, |process| process.pid).ok()?;
    sorted.get_mut(place)
}
