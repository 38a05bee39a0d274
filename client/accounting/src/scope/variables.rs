//! Which GPUs the environment gives a command, over all vendors.

use std::ffi::OsString;

use gpu_sampler_protocol::Vendor;

use super::list::{self, Doubts, List, Order};
use crate::{Gpu, Sample};

/// The variables with which CUDA and ROCm hide GPUs from a program.
#[derive(Debug, Clone)]
pub struct Variables {
    cuda: Option<List>,
    rocr: Option<List>,
    hip: Option<List>,
    asks_for_bus_order: bool,
    /// Whether AMD's GPUs are known to be there only for a screen, so that a list which Slurm has
    /// given to both vendors means NVIDIA's.
    pub is_amd_for_a_screen: bool,
}

/// NVIDIA's and AMD's, each in the order of its indexes.
pub fn by_vendor(sample: &Sample) -> (Vec<&Gpu>, Vec<&Gpu>) {
    let (mut amd, mut nvidia): (Vec<&Gpu>, Vec<&Gpu>) =
        super::allowed(sample).partition(|gpu| gpu.vendor == Some(Vendor::Amd));
    if nvidia.iter().all(|gpu| gpu.pci_address.is_some()) {
        nvidia.sort_by_key(|gpu| &gpu.pci_address);
    }
    // ROCm counts as the kernel found them.
    amd.sort_by_key(|gpu| gpu.minor);
    (nvidia, amd)
}

impl Variables {
    /// `value` looks one up, as [`std::env::var_os`] does.
    pub fn read(value: impl Fn(&'static str) -> Option<OsString>) -> Self {
        let list = |name| Some(List { name, text: value(name)?.to_string_lossy().into_owned() });
        Self {
            cuda: list("CUDA_VISIBLE_DEVICES"),
            rocr: list("ROCR_VISIBLE_DEVICES"),
            hip: list("HIP_VISIBLE_DEVICES"),
            asks_for_bus_order: value("CUDA_DEVICE_ORDER").is_some_and(|it| it == "PCI_BUS_ID"),
            is_amd_for_a_screen: false,
        }
    }

    /// Whether CUDA's order does not depend on which GPU is the fastest.
    pub(super) fn fix_the_order(&self) -> bool {
        let has_only_uuids = |list: &List| list.text.split(',').all(|entry| entry.contains('-'));
        self.asks_for_bus_order || self.cuda.as_ref().is_some_and(has_only_uuids)
    }

    /// `None` if no variable speaks of this node's GPUs.
    pub(super) fn resolve(
        &self,
        sample: &Sample,
        is_in_bus_order: bool,
    ) -> Option<(Vec<String>, Doubts)> {
        let (nvidia, amd) = by_vendor(sample);
        let is_ordered = is_in_bus_order || self.asks_for_bus_order;
        let order = if is_ordered { Order::Known } else { Order::Unknown };
        let Self { cuda, rocr, hip, is_amd_for_a_screen, .. } = self.clone();

        if amd.is_empty() {
            return Some(list::resolve(&cuda?, order, &nvidia));
        }
        if nvidia.is_empty() {
            // HIP takes CUDA's variable for its own. Slurm may set that beside ROCm's, to mean the same.
            let hip = hip.or(cuda.filter(|_| rocr.is_none()));
            return of_rocm(rocr, hip, amd);
        }
        match (cuda, rocr) {
            (Some(cuda), Some(rocr)) if cuda.text == rocr.text && is_amd_for_a_screen => {
                Some(list::resolve(&cuda, order, &nvidia))
            }
            (Some(cuda), Some(rocr)) if cuda.text == rocr.text => {
                Some(list::resolve(&cuda, Order::EitherVendor, &[nvidia, amd].concat()))
            }
            (cuda, rocr) => {
                let of_cuda = cuda.map(|cuda| list::resolve(&cuda, order, &nvidia));
                [of_cuda, of_rocm(rocr, hip, amd)].into_iter().flatten().reduce(|mut all, more| {
                    all.0.extend(more.0);
                    all.1.add(more.1);
                    all
                })
            }
        }
    }
}

/// HIP's indexes count among the GPUs that ROCm's variable leaves, in its order.
fn of_rocm(
    rocr: Option<List>,
    hip: Option<List>,
    gpus: Vec<&Gpu>,
) -> Option<(Vec<String>, Doubts)> {
    let Some(rocr) = rocr else { return Some(list::resolve(&hip?, Order::Known, &gpus)) };
    let (uuids, doubts) = list::resolve(&rocr, Order::Known, &gpus);
    match hip {
        Some(hip) if doubts.is_certain() => {
            let named = |uuid: &String| gpus.iter().find(|gpu| gpu.uuid.as_ref() == Some(uuid));
            let left: Vec<&Gpu> = uuids.iter().filter_map(named).copied().collect();
            Some(list::resolve(&hip, Order::Known, &left))
        }
        Some(_) => Some((Vec::new(), doubts)),
        None => Some((uuids, doubts)),
    }
}
