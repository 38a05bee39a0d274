//! Every call into the driver. It only ever sees scratch memory, and what a failed call left
//! there is never read.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::time::{Duration, Instant};

use gpu_sampler_nvml_abi::*;
use gpu_sampler_protocol::relay::Returned;
use gpu_sampler_protocol::{Problem, ProblemKind, limits, text};

use super::failure::{Cause, Failure, Queried};
use super::library::{Function, Table};
use super::records::MAX_RECORD_BYTES;
use crate::backend::activity::Activity;
use crate::backend::fill::FILL;
use crate::backend::scratch::Scratch;

/// A handle that the driver gave out.
#[derive(Clone, Copy)]
pub struct Device(nvmlDevice_t);

/// An argument of a relayed call.
pub enum Passed {
    Number(u32),
    Device(Device),
    /// Its size, and its first word.
    Buffer(usize, u32),
}

/// A function that fills in one value about a device.
pub type Getter<T> = Function<unsafe extern "C" fn(nvmlDevice_t, *mut T) -> nvmlReturn_t>;
type TextGetter = Function<unsafe extern "C" fn(nvmlDevice_t, *mut c_char, c_uint) -> nvmlReturn_t>;
type VersionGetter = Function<unsafe extern "C" fn(*mut c_char, c_uint) -> nvmlReturn_t>;
type Lister<R> = Function<unsafe extern "C" fn(nvmlDevice_t, *mut c_uint, *mut R) -> nvmlReturn_t>;
pub type Row = nvmlProcessUtilizationSample_t;

/// A list can grow between the call that sizes it and the next.
const LIST_ATTEMPTS: usize = 8;

pub struct Calls {
    pub table: &'static Table,
    pub activity: &'static Activity,
    out: Scratch,
    /// For a call's second out-parameter.
    side: Scratch,
    /// For a struct that points to the others.
    request: Scratch,
    /// Entries that the last lists needed, so that sizing calls are rare.
    record_capacity: usize,
    row_capacity: usize,
    /// The longest that each function has taken.
    pub slowest: RefCell<Vec<(&'static str, Duration)>>,
}

/// Calls `$function` with `$arguments`, noting it in the activity.
macro_rules! invoke {
    ($calls:expr, $function:expr $(, $argument:expr)*) => {{
        let Function { name, pointer } = $function;
        let _call = $calls.activity.calling(name);
        // SAFETY: pointers lead into scratch memory at least as large as nvml.h demands, and
        // handles came from this driver.
        let code = pointer.map(|f| $calls.timed(name, || unsafe { f($($argument),*) }));
        match code.unwrap_or(NVML_ERROR_FUNCTION_NOT_FOUND) {
            NVML_SUCCESS => Ok(()),
            code => Err(Failure { call: name, cause: Cause::Code(code) }),
        }
    }};
}

// After the macro, which it uses.
mod health;
pub use health::{Counters, EventSet};

fn read<T: Plain>(bytes: &[u8]) -> T {
    assert!(bytes.len() >= size_of::<T>());
    // SAFETY: the bytes are there, and any bytes make a `Plain` value.
    unsafe { bytes.as_ptr().cast::<T>().read_unaligned() }
}

impl Calls {
    pub fn new(table: Table, activity: &'static Activity) -> Result<Self, Problem> {
        let scratch = || {
            let failed = |error| format!("the sampler cannot map memory: {error}");
            Scratch::new().map_err(|error| Problem::new(ProblemKind::DriverError, failed(error)))
        };
        let (table, out, side) = (Box::leak(Box::new(table)), scratch()?, scratch()?);
        Ok(Self {
            table,
            activity,
            out,
            side,
            request: scratch()?,
            record_capacity: 32,
            row_capacity: 128,
            slowest: RefCell::default(),
        })
    }

    pub fn init(&mut self) -> Queried<()> {
        match self.table.nvmlInit_v2.pointer {
            Some(_) => invoke!(self, self.table.nvmlInit_v2),
            None => invoke!(self, self.table.nvmlInitWithFlags, 0),
        }
    }

    pub fn shutdown(&mut self) -> Queried<()> {
        invoke!(self, self.table.nvmlShutdown)
    }

    pub fn version(&mut self, function: VersionGetter) -> Queried<String> {
        let out = self.text_buffer();
        invoke!(self, function, out, NVML_DEVICE_UUID_V2_BUFFER_SIZE)?;
        self.take_text(function.name)
    }

    pub fn count(&mut self) -> Queried<u32> {
        let out = self.buffer();
        invoke!(self, self.table.nvmlDeviceGetCount_v2, out).map(|()| self.take())
    }

    pub fn device(&mut self, index: u32) -> Queried<Device> {
        let (function, out) = (self.table.nvmlDeviceGetHandleByIndex_v2, self.buffer());
        invoke!(self, function, index, out)?;
        self.take_handle(function.name).map(Device)
    }

    pub fn slice(&mut self, gpu: Device, index: u32) -> Queried<Device> {
        let (function, out) = (self.table.nvmlDeviceGetMigDeviceHandleByIndex, self.buffer());
        invoke!(self, function, gpu.0, index, out)?;
        self.take_handle(function.name).map(Device)
    }

    /// A value that `accept` finds plausible.
    pub fn get<T: Plain, U>(
        &mut self,
        function: Getter<T>,
        device: Device,
        accept: impl FnOnce(T) -> Option<U>,
    ) -> Queried<U> {
        self.get_versioned(function, device, None, accept)
    }

    /// The same for a struct that starts with its version.
    pub fn get_versioned<T: Plain, U>(
        &mut self,
        function: Getter<T>,
        device: Device,
        version: Option<c_uint>,
        accept: impl FnOnce(T) -> Option<U>,
    ) -> Queried<U> {
        let buffer = self.out.prepare(size_of::<T>());
        version.inspect(|version| buffer[..4].copy_from_slice(&version.to_ne_bytes()));
        let out = buffer.as_mut_ptr().cast();
        invoke!(self, function, device.0, out)?;
        accept(self.take()).ok_or_else(|| Failure::nonsense(function.name, "an impossible value"))
    }

    pub fn text(&mut self, function: TextGetter, device: Device) -> Queried<String> {
        let out = self.text_buffer();
        invoke!(self, function, device.0, out, NVML_DEVICE_UUID_V2_BUFFER_SIZE)?;
        self.take_text(function.name)
    }

    pub fn mig_enabled(&mut self, gpu: Device) -> Queried<bool> {
        let function = self.table.nvmlDeviceGetMigMode;
        let (current, pending) = (self.buffer(), self.side.prepare(4).as_mut_ptr().cast());
        invoke!(self, function, gpu.0, current, pending)?;
        match self.take() {
            NVML_DEVICE_MIG_DISABLE => Ok(false),
            NVML_DEVICE_MIG_ENABLE => Ok(true),
            _ => Err(Failure::nonsense(function.name, "an unknown mode")),
        }
    }

    /// The raw buffer of a process list, and how many records the driver says it holds.
    pub fn records<R>(&mut self, function: Lister<R>, device: Device) -> Queried<(&[u8], usize)> {
        let mut capacity = self.record_capacity;
        let count =
            self.list(function.name, &mut capacity, MAX_RECORD_BYTES, |calls, out, count| {
                invoke!(calls, function, device.0, count, out.cast())
            })?;
        self.record_capacity = capacity;
        Ok((self.out.contents(capacity * MAX_RECORD_BYTES), count))
    }

    /// The utilisation rows newer than `since`, in microseconds of Unix time.
    pub fn rows(&mut self, device: Device, since: u64) -> Queried<Vec<Row>> {
        let (function, mut capacity) =
            (self.table.nvmlDeviceGetProcessUtilization, self.row_capacity);
        let count =
            self.list(function.name, &mut capacity, size_of::<Row>(), |calls, out, count| {
                invoke!(calls, function, device.0, out.cast(), count, since)
            })?;
        self.row_capacity = capacity;
        let bytes = self.out.contents(capacity * size_of::<Row>());
        Ok(bytes.chunks_exact(size_of::<Row>()).take(count).map(read).collect())
    }

    /// The same through the newer call.
    pub fn newer_rows(&mut self, device: Device, since: u64) -> Queried<Vec<Row>> {
        const ROW_BYTES: usize = size_of::<nvmlProcessUtilizationInfo_v1_t>();
        let (function, mut capacity) =
            (self.table.nvmlDeviceGetProcessesUtilizationInfo, self.row_capacity);
        let request = self.request.prepare(size_of::<nvmlProcessesUtilizationInfo_v1_t>());
        let request = request.as_mut_ptr().cast::<nvmlProcessesUtilizationInfo_v1_t>();
        let count = self.list(function.name, &mut capacity, ROW_BYTES, |calls, out, count| {
            // SAFETY: both point into scratch memory that is aligned and large enough.
            unsafe {
                request.write(nvmlProcessesUtilizationInfo_v1_t {
                    version: nvmlProcessesUtilizationInfo_v1,
                    processSamplesCount: *count,
                    lastSeenTimeStamp: since,
                    procUtilArray: out.cast(),
                });
            }
            let outcome = invoke!(calls, function, device.0, request);
            // SAFETY: as above.
            unsafe { *count = (*request).processSamplesCount };
            outcome
        })?;
        self.row_capacity = capacity;
        let row = |bytes| {
            let nvmlProcessUtilizationInfo_v1_t {
                timeStamp,
                pid,
                smUtil,
                memUtil,
                encUtil,
                decUtil,
                ..
            } = read(bytes);
            Row { pid, timeStamp, smUtil, memUtil, encUtil, decUtil }
        };
        Ok(self
            .out
            .contents(capacity * ROW_BYTES)
            .chunks_exact(ROW_BYTES)
            .take(count)
            .map(row)
            .collect())
    }

    /// Calls the function `name` on the client's word for its signature.
    pub fn relay(&mut self, name: &str, arguments: &[Passed]) -> Returned {
        type Erased = unsafe extern "C" fn(usize, usize, usize, usize) -> nvmlReturn_t;
        let Some(Function { name, pointer }) = self.table.find(name) else {
            return Returned { code: NVML_ERROR_FUNCTION_NOT_FOUND, buffers: Vec::new() };
        };
        // SAFETY: on x86-64 and AArch64 the first four integers and pointers travel in
        // registers, of which a function reads only those that it has.
        let pointer =
            pointer.map(|address| unsafe { std::mem::transmute::<*const _, Erased>(address) });
        let (mut words, mut sizes) = ([0; limits::ARGUMENTS], Vec::new());
        for (word, argument) in words.iter_mut().zip(arguments) {
            *word = match *argument {
                Passed::Number(number) => number as usize,
                Passed::Device(device) => device.0.expose_provenance(),
                Passed::Buffer(bytes, first_word) => {
                    let buffer = if sizes.is_empty() { &mut self.out } else { &mut self.side }
                        .prepare(bytes);
                    buffer[..bytes].fill(0);
                    buffer[..4].copy_from_slice(&first_word.to_ne_bytes());
                    sizes.push(bytes);
                    buffer.as_mut_ptr().expose_provenance()
                }
            };
        }
        let outcome =
            invoke!(self, Function { name, pointer }, words[0], words[1], words[2], words[3]);
        let used = [&mut self.out, &mut self.side].into_iter().zip(sizes);
        let buffers =
            used.flat_map(|(scratch, bytes)| scratch.contents(bytes)[..bytes].to_vec()).collect();
        Returned { code: outcome.map_or_else(|failure| failure.code(), |()| NVML_SUCCESS), buffers }
    }

    /// Repeats `fetch` with more capacity until the list fits, and returns its length.
    fn list(
        &mut self,
        name: &'static str,
        capacity: &mut usize,
        entry_bytes: usize,
        fetch: impl Fn(&Self, *mut u8, *mut c_uint) -> Queried<()>,
    ) -> Queried<usize> {
        for _ in 0..LIST_ATTEMPTS {
            let out = self.out.prepare(*capacity * entry_bytes).as_mut_ptr();
            let count = self.side.prepare(4);
            count[..4].copy_from_slice(&(*capacity as c_uint).to_ne_bytes());
            let count = count.as_mut_ptr().cast();
            let outcome = fetch(self, out, count);
            let count = read::<c_uint>(self.side.contents(4)) as usize;
            match outcome {
                Ok(()) if count <= *capacity => return Ok(count),
                Err(failure) if !failure.is(NVML_ERROR_INSUFFICIENT_SIZE) => return Err(failure),
                _ => *capacity = (count.max(*capacity) * 3 / 2).min(limits::PROCESSES),
            }
        }
        let limit = limits::PROCESSES;
        Err(Failure::nonsense(
            name,
            format!("a list that keeps growing or exceeds {limit} entries"),
        ))
    }

    fn timed(&self, name: &'static str, call: impl FnOnce() -> nvmlReturn_t) -> nvmlReturn_t {
        let began = Instant::now();
        let (code, took) = (call(), began.elapsed());
        let mut slowest = self.slowest.borrow_mut();
        match slowest.iter_mut().find(|(known, _)| *known == name) {
            Some((_, longest)) => *longest = took.max(*longest),
            None => slowest.push((name, took)),
        }
        code
    }

    fn buffer<T>(&mut self) -> *mut T {
        self.out.prepare(size_of::<T>()).as_mut_ptr().cast()
    }

    fn take<T: Plain>(&mut self) -> T {
        read(self.out.contents(size_of::<T>()))
    }

    fn take_handle(&mut self, call: &'static str) -> Queried<*mut std::ffi::c_void> {
        let handle: *mut std::ffi::c_void = self.take();
        let untouched = handle.addr().to_ne_bytes() == [FILL; size_of::<usize>()];
        if untouched { Err(Failure::nonsense(call, "no handle")) } else { Ok(handle) }
    }

    /// UUIDs are the longest of NVML's strings.
    fn text_buffer(&mut self) -> *mut c_char {
        self.buffer::<[u8; NVML_DEVICE_UUID_V2_BUFFER_SIZE as usize]>().cast()
    }

    fn take_text(&mut self, call: &'static str) -> Queried<String> {
        let length = NVML_DEVICE_UUID_V2_BUFFER_SIZE as usize;
        terminated(&self.out.contents(length)[..length])
            .ok_or_else(|| Failure::nonsense(call, "empty or unterminated text"))
    }
}

/// The C string at the start of `bytes`, made printable.
pub fn terminated(bytes: &[u8]) -> Option<String> {
    let text = std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_bytes();
    (!text.is_empty()).then(|| text::printable(text, limits::NAME_BYTES))
}
