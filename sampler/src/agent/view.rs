//! The GPUs that a confined step can reach, in its own order.
//!
//! Under `ConstrainDevices` a step's index 0 may be the node's GPU 5. Once the relay has left the
//! step, it names each GPU by the UUID that it had in there, and so never reaches another job's.

use std::ffi::CStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use gpu_sampler_nvml_abi::*;
use gpu_sampler_protocol::relay::{Argument, Call, Device, Returned};
use gpu_sampler_protocol::{GpuId, limits, text};
use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::relay::Answer;

const COUNT: &str = "nvmlDeviceGetCount_v2";

/// Whether a cgroup keeps this process from some GPU or slice. Nothing is opened to find out.
pub fn is_narrowed() -> bool {
    let files = ["/dev", "/dev/nvidia-caps"].iter().flat_map(fs::read_dir).flatten().flatten();
    let mut of_driver = files.filter(|file| file.file_name().as_bytes().starts_with(b"nvidia"));
    of_driver
        .any(|file| access(file.path(), Access::READ_OK | Access::WRITE_OK) == Err(Errno::PERM))
}

/// Each GPU's UUID, or the error that stood in its way.
pub struct View(Answer<Vec<Answer<String>>>);

impl View {
    pub fn take(mut relay: impl FnMut(&Call) -> Answer<Returned>) -> Self {
        let mut fetch = |function: &str, arguments| match relay(&Call {
            function: function.into(),
            arguments,
        })? {
            Returned { code: NVML_SUCCESS, buffers } => Ok(buffers),
            Returned { code, .. } => Err(code),
        };
        let buffer = |bytes| Argument::Buffer { bytes, first_word: 0 };
        let count = fetch(COUNT, vec![buffer(4)]).and_then(|bytes| {
            let count = u32::from_ne_bytes(*bytes.first_chunk().ok_or(NVML_ERROR_UNKNOWN)?);
            if count as usize <= limits::GPUS { Ok(count) } else { Err(NVML_ERROR_UNKNOWN) }
        });
        let uuid = |index| {
            let device = Argument::Device(Device { gpu: GpuId { index, uuid: None }, slice: None });
            let length = NVML_DEVICE_UUID_V2_BUFFER_SIZE;
            let bytes =
                fetch("nvmlDeviceGetUUID", vec![device, buffer(length), Argument::Number(length)])?;
            match CStr::from_bytes_until_nul(&bytes).map(CStr::to_str) {
                Ok(Ok(uuid)) if text::is_uuid(uuid) => Ok(uuid.to_owned()),
                _ => Err(NVML_ERROR_UNKNOWN),
            }
        };
        Self(count.map(|count| (0..count).map(uuid).collect()))
    }

    /// Makes `call` as if from inside the step.
    pub fn call(
        &self,
        mut call: Call,
        relay: impl FnOnce(&Call) -> Answer<Returned>,
    ) -> Answer<Returned> {
        let uuids = self.0.as_ref().map_err(|code| *code)?;
        if call.function == COUNT {
            let buffers = (uuids.len() as u32).to_ne_bytes().into();
            return Ok(Returned { code: NVML_SUCCESS, buffers });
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
