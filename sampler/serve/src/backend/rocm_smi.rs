//! AMD's library, ROCm SMI. It only makes the calls of Slurm's discovery and clock control, so that
//! those are just as without us. No figure of a sample comes from it.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::mem::ManuallyDrop;

use gpu_sampler_protocol::relay::{Argument, Call, Returned};
use gpu_sampler_protocol::{GpuId, Problem, ProblemKind, Source, limits};
use gpu_sampler_rocm_smi_abi::*;
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::activity::Activity;
use super::scratch::Scratch;

/// On x86-64 and AArch64 the first four integers and pointers travel in registers, of which a function
/// reads only those that it has.
type Erased = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;

pub struct RocmSmi {
    library: ManuallyDrop<Library>,
    activity: &'static Activity,
    out: Scratch,
    /// What `rsmi_init` returned. Slurm goes on after a failure, and so do we.
    init_status: u32,
}

impl RocmSmi {
    pub fn start(activity: &'static Activity) -> Result<Self, Problem> {
        activity.set_source(Source::Amdgpu);
        let library = {
            let _call = activity.calling("dlopen");
            // SAFETY: none can be had for foreign code; this process exists to take that risk.
            unsafe { Library::open(Some(LIBRARY), RTLD_NOW | RTLD_LOCAL) }
        };
        let library = library.map_err(|error| {
            let why = std::error::Error::source(&error).unwrap_or(&error);
            let remedy = "Install ROCm SMI, or put its folder in slurmd's LD_LIBRARY_PATH";
            Problem::new(ProblemKind::NoLibrary, format!("cannot load {LIBRARY}: {why}. {remedy}"))
        })?;
        let out = Scratch::new().map_err(|error| Problem::new(ProblemKind::DriverError, error))?;
        let mut started =
            Self { library: ManuallyDrop::new(library), activity, out, init_status: 0 };
        started.init_status = started.call("rsmi_init", [0; 4]);
        Ok(started)
    }

    pub fn stop(self) {
        self.call("rsmi_shut_down", [0; 4]);
    }

    /// Takes the client's word for the signature. A call has at most one buffer.
    pub fn relay(&mut self, call: &Call) -> Returned {
        let failed = |code| Returned { code, buffers: Vec::new() };
        if call.function == "rsmi_init" {
            return failed(self.init_status);
        }
        if !RELAYED.contains(&&*call.function) || call.buffer_sizes().count() > 1 {
            return failed(RSMI_STATUS_NOT_SUPPORTED);
        }
        let (mut words, bytes) = ([0; limits::ARGUMENTS], call.buffer_sizes().sum());
        // The device comes first, so finding it overwrites no buffer.
        for (word, argument) in words.iter_mut().zip(&call.arguments) {
            *word = match argument {
                Argument::Number(number) => *number as usize,
                Argument::Device(device) => match self.find(&device.gpu) {
                    Some(index) => index,
                    None => return failed(RSMI_STATUS_INVALID_ARGS),
                },
                Argument::Buffer { .. } => self.zeroed(bytes),
            };
        }
        let code = self.call(&call.function, words);
        let mut buffers = self.out.contents(bytes)[..bytes].to_vec();
        if let ("rsmi_status_string", Some(address)) = (&*call.function, buffers.first_chunk()) {
            let text = std::ptr::with_exposed_provenance::<c_char>(usize::from_ne_bytes(*address));
            buffers.clear();
            if !text.is_null() {
                // SAFETY: the library has stored a pointer to one of its constant strings.
                buffers.extend(unsafe { CStr::from_ptr(text) }.to_bytes());
            }
            buffers.resize(bytes, 0);
        }
        Returned { code, buffers }
    }

    /// A GPU with a UUID is the one with that PCI id, in hexadecimal, wherever it now stands.
    fn find(&mut self, gpu: &GpuId) -> Option<usize> {
        let Some(wanted) = &gpu.uuid else { return Some(gpu.index as usize) };
        (0..limits::GPUS).find(|index| {
            let out = self.zeroed(8);
            self.call("rsmi_dev_pci_id_get", [*index, out, 0, 0]) == RSMI_STATUS_SUCCESS
                && pci_id_text(self.out.contents(8)).as_ref() == Some(wanted)
        })
    }

    /// The address of a buffer.
    fn zeroed(&mut self, bytes: usize) -> usize {
        let buffer = self.out.prepare(bytes);
        buffer.fill(0);
        buffer.as_mut_ptr().expose_provenance()
    }

    fn call(&self, name: &str, [a, b, c, d]: [usize; 4]) -> u32 {
        let _call = self.activity.calling(name);
        // SAFETY: see `Erased`. Pointers lead into scratch memory, which ends at a guard page.
        unsafe {
            self.library
                .get::<Erased>(name)
                .map_or(RSMI_STATUS_NOT_SUPPORTED, |function| function(a, b, c, d))
        }
    }
}

/// From the buffer that `rsmi_dev_pci_id_get` has filled.
pub fn pci_id_text(buffer: &[u8]) -> Option<String> {
    buffer.first_chunk().map(|id| format!("{:x}", u64::from_ne_bytes(*id)))
}
