//! Which GPUs the environment gives a command, over all vendors.

use std::env;

use gpu_sampler_client::{Gpu, GpuStatus, Sample, Vendor};

use super::given::{self, Doubts, List, Order};

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";

pub fn is_any_set() -> bool {
    [CUDA, ROCR, HIP].into_iter().any(|name| list(name).is_some())
}

/// `None` if no variable speaks of this node's GPUs.
pub fn resolve(sample: &Sample, is_amd_for_a_screen: bool) -> Option<(Vec<String>, Doubts)> {
    let allowed = sample.gpus.iter().filter(|gpu| gpu.status != GpuStatus::NoPermission);
    let (mut amd, mut nvidia): (Vec<&Gpu>, Vec<&Gpu>) =
        allowed.partition(|gpu| gpu.vendor == Some(Vendor::Amd));
    nvidia.sort_by_key(|gpu| &gpu.pci_address);
    // ROCm counts as the kernel found them.
    amd.sort_by_key(|gpu| gpu.minor);
    let by_bus = env::var_os("CUDA_DEVICE_ORDER").is_some_and(|order| order == "PCI_BUS_ID");
    let order = if by_bus { Order::Known } else { Order::Unknown };
    let (cuda, rocr, hip) = (list(CUDA), list(ROCR), list(HIP));

    if amd.is_empty() {
        return Some(given::resolve(&cuda?, order, &nvidia));
    }
    if nvidia.is_empty() {
        // HIP takes CUDA's variable for its own. Slurm may set that beside ROCm's, to mean the same.
        let hip = hip.or(cuda.filter(|_| rocr.is_none()));
        return of_rocm(rocr, hip, amd);
    }
    match (cuda, rocr) {
        (Some(cuda), Some(rocr)) if cuda.text == rocr.text && is_amd_for_a_screen => {
            Some(given::resolve(&cuda, order, &nvidia))
        }
        (Some(cuda), Some(rocr)) if cuda.text == rocr.text => {
            Some(given::resolve(&cuda, Order::EitherVendor, &[nvidia, amd].concat()))
        }
        (cuda, rocr) => {
            let of_cuda = cuda.map(|cuda| given::resolve(&cuda, order, &nvidia));
            [of_cuda, of_rocm(rocr, hip, amd)].into_iter().flatten().reduce(|mut all, more| {
                all.0.extend(more.0);
                all.1.add(more.1);
                all
            })
        }
    }
}

/// HIP's indexes count among the GPUs that ROCm's variable leaves, in its order.
fn of_rocm(
    rocr: Option<List>,
    hip: Option<List>,
    gpus: Vec<&Gpu>,
) -> Option<(Vec<String>, Doubts)> {
    let Some(rocr) = rocr else { return Some(given::resolve(&hip?, Order::Known, &gpus)) };
    let (uuids, doubts) = given::resolve(&rocr, Order::Known, &gpus);
    match hip {
        Some(hip) if doubts.is_certain() => {
            let named = |uuid: &String| gpus.iter().find(|gpu| gpu.uuid.as_ref() == Some(uuid));
            let left: Vec<&Gpu> = uuids.iter().filter_map(named).copied().collect();
            Some(given::resolve(&hip, Order::Known, &left))
        }
        Some(_) => Some((Vec::new(), doubts)),
        None => Some((uuids, doubts)),
    }
}

fn list(name: &'static str) -> Option<List> {
    Some(List { name, text: env::var_os(name)?.to_string_lossy().into_owned() })
}
