//! The GPUs that a confined step can reach, in its own order.
//!
//! Under `ConstrainDevices` a step's index 0 may be the node's GPU 5. Once the relay has left the
//! step, it names each GPU by the UUID that it had in there, and so never reaches another job's.

use std::ffi::CStr;

use gpu_sampler_nvml_abi::*;
use gpu_sampler_protocol::agent::Library;
use gpu_sampler_protocol::relay::{Argument, Call, Device, Returned};
use gpu_sampler_protocol::{GpuId, limits, text};

use super::return_code::Answer;
use crate::backend::rocm_smi::pci_id_text;

pub struct View {
    library: Library,
    /// Each GPU's UUID, or the error that stood in its way.
    uuids: Answer<Vec<Answer<String>>>,
}

impl View {
    pub fn take(library: Library, mut relay: impl FnMut(&Call) -> Answer<Returned>) -> Self {
        let mut fetch = |function: &str, arguments| match relay(&Call {
            function: function.into(),
            arguments,
        })? {
            Returned { code: 0, buffers } => Ok(buffers),
            Returned { code, .. } => Err(code),
        };
        let buffer = |bytes| Argument::Buffer { bytes, first_word: 0 };
        let count = fetch(counter(library), vec![buffer(4)]).and_then(|bytes| {
            let count = u32::from_ne_bytes(*bytes.first_chunk().ok_or(NVML_ERROR_UNKNOWN)?);
            if count as usize <= limits::GPUS { Ok(count) } else { Err(NVML_ERROR_UNKNOWN) }
        });
        let uuid = |index| {
            let device = Argument::Device(Device { gpu: GpuId { index, uuid: None }, slice: None });
            if library == Library::RocmSmi {
                let bytes = fetch("rsmi_dev_pci_id_get", vec![device, buffer(8)])?;
                return pci_id_text(&bytes).ok_or(NVML_ERROR_UNKNOWN);
            }
            let length = NVML_DEVICE_UUID_V2_BUFFER_SIZE;
            let bytes =
                fetch("nvmlDeviceGetUUID", vec![device, buffer(length), Argument::Number(length)])?;
            match CStr::from_bytes_until_nul(&bytes).map(CStr::to_str) {
                Ok(Ok(uuid)) if text::is_uuid(uuid) => Ok(uuid.to_owned()),
                _ => Err(NVML_ERROR_UNKNOWN),
            }
        };
        Self { library, uuids: count.map(|count| (0..count).map(uuid).collect()) }
    }

    /// Makes `call` as if from inside the step.
    pub fn call(
        &self,
        mut call: Call,
        relay: impl FnOnce(&Call) -> Answer<Returned>,
    ) -> Answer<Returned> {
        let uuids = self.uuids.as_ref().map_err(|code| *code)?;
        if call.function == counter(self.library) {
            return Ok(Returned { code: 0, buffers: (uuids.len() as u32).to_ne_bytes().into() });
        }
        for argument in &mut call.arguments {
            if let Argument::Device(Device { gpu, .. }) = argument {
                let uuid = uuids.get(gpu.index as usize).ok_or(NVML_ERROR_INVALID_ARGUMENT)?;
                gpu.uuid = Some(uuid.clone()?);
            }
        }
        relay(&call)
    }
}

fn counter(library: Library) -> &'static str {
    match library {
        Library::Nvml => "nvmlDeviceGetCount_v2",
        Library::RocmSmi => "rsmi_num_monitor_devices",
    }
}
