//! Sees to it that the clocks which a step has set are reset.
//!
//! Under `ConstrainDevices`, Slurm before 26.05 sets clocks by the step's count of its GPUs, and
//! resets them by the node's. It then asks for an index that the step lacks, and the next job would
//! inherit the clocks.

use gpu_sampler_nvml_abi::NVML_ERROR_INVALID_ARGUMENT;
use gpu_sampler_protocol::relay::{Argument, Device};

use crate::proxy::Proxy;
use crate::{Answer, lock};

pub fn set(proxy: &Proxy, function: &str, mut device: Device, mhz: [u32; 2]) -> Answer<()> {
    proxy.fetch(function, Some(&device), &mhz.map(Argument::Number))?;
    if proxy.host.is_slurmstepd()
        && let Ok(uuid) = proxy.uuid(&device)
    {
        device.gpu.uuid = Some(uuid);
        let mut reclocked = lock(&proxy.reclocked);
        if !reclocked.contains(&device) {
            reclocked.push(device);
        }
    }
    Ok(())
}

pub fn reset(proxy: &Proxy, function: &str, device: Device) -> Answer<()> {
    let reset = |device: &Device| proxy.fetch(function, Some(device), &[]).map(drop);
    let reclocked = lock(&proxy.reclocked).clone();
    let mut outcome = reset(&device);
    if outcome == Err(NVML_ERROR_INVALID_ARGUMENT) && !reclocked.is_empty() {
        outcome = Ok(());
        for device in &reclocked {
            outcome = reset(device).and(outcome);
        }
    }
    outcome
}
