//! What every function has in common: finding the device, faults, and writing the answer.
//!
//! Like a real driver, this takes the caller's word for its pointers.

use gpu_sampler_nvml_abi::*;

use crate::answers::{Answer, Device};
use crate::scenario::{Action, Kind, RecordBytes, Records, Scenario};
use crate::{driver, mischief, records};

/// What a call is about.
#[derive(Clone, Copy)]
pub enum About {
    /// Works without `nvmlInit`.
    Library,
    System,
    Index(c_uint),
    Handle(nvmlDevice_t),
}

/// The caller's buffer, as long as the caller was told it would be.
#[derive(Clone, Copy)]
pub struct Out(*mut u8, usize);

pub const NO_OUT: Out = Out(std::ptr::null_mut(), 0);

/// Runs one call: first the faults that are due, then `body` unless a fault has answered.
///
/// # Safety
/// `out` is null or writable.
pub unsafe fn call(
    name: &str,
    about: About,
    Out(out, length): Out,
    body: impl FnOnce(&Scenario, Answer<Device>) -> Answer<()>,
) -> nvmlReturn_t {
    let mut guard = driver::lock();
    let Some(state) = guard.as_mut() else { return NVML_ERROR_DRIVER_NOT_LOADED };
    // Every poll starts here, so a poll sees one scenario.
    if matches!(about, About::Library) || name == "nvmlDeviceGetCount_v2" {
        state.refresh();
    }
    let scenario = state.scenario.clone();
    let device = match about {
        About::Library | About::System => Err(NVML_ERROR_INVALID_ARGUMENT),
        About::Index(index) => Device::at(&scenario, index as usize),
        About::Handle(handle) => Device::find(&scenario, handle),
    };
    let place = |device: Device| match device.gpu.minor {
        Some(minor) if scenario.device_files => minor as usize,
        _ => device.index,
    };
    let actions = state.enter(name, device.ok().map(place));
    let ready = state.initialised.0 > 0 && state.initialised.1 == std::process::id();
    drop(guard);

    if !ready && !matches!(about, About::Library) {
        return NVML_ERROR_UNINITIALIZED;
    }
    for action in &actions {
        // SAFETY: `out` is writable for `length` bytes. Going past that is the simulated fault.
        unsafe {
            match action {
                Action::Return(code) => return *code,
                Action::Nonsense | Action::Text(_) | Action::Overrun(_) if out.is_null() => {}
                Action::Nonsense => {
                    out.write_bytes(0xee, length);
                    return NVML_SUCCESS;
                }
                Action::Text(text) => {
                    let text = [text, &[0][..]].concat();
                    out.copy_from(text.as_ptr(), text.len().min(length));
                    return NVML_SUCCESS;
                }
                Action::Overrun(bytes) => {
                    (length..length + bytes).for_each(|at| out.add(at).write_volatile(0xee));
                }
                Action::TurnUs(time) => mischief::take_turn(scenario.file.as_deref(), *time),
                _ => mischief::perform(action, name),
            }
        }
    }
    body(&scenario, device).err().unwrap_or(NVML_SUCCESS)
}

/// A call that fills in one value.
///
/// # Safety
/// `out` is null or writable.
pub unsafe fn value<T>(
    name: &str,
    about: About,
    out: *mut T,
    answer: impl FnOnce(&Scenario, Answer<Device>) -> Answer<T>,
) -> nvmlReturn_t {
    // SAFETY: the caller's promise.
    unsafe {
        call(name, about, Out(out.cast(), size_of::<T>()), |scenario, device| {
            let out = std::ptr::NonNull::new(out).ok_or(NVML_ERROR_INVALID_ARGUMENT)?;
            answer(scenario, device).map(|value| out.write(value))
        })
    }
}

/// A call that fills in a string.
///
/// # Safety
/// `out` is null or writable for `length` bytes.
pub unsafe fn text(
    name: &str,
    about: About,
    (out, length): (*mut c_char, c_uint),
    answer: impl FnOnce(&Scenario, Answer<Device>) -> Answer<String>,
) -> nvmlReturn_t {
    // SAFETY: the caller's promise, and the text is checked to fit.
    unsafe {
        call(name, about, Out(out.cast(), length as usize), |scenario, device| {
            let text = answer(scenario, device)? + "\0";
            if out.is_null() || text.len() > length as usize {
                return Err(NVML_ERROR_INSUFFICIENT_SIZE);
            }
            out.copy_from(text.as_ptr().cast(), text.len());
            Ok(())
        })
    }
}

/// A call that fills in a list. `fill` gets the capacity, and sets the count that it needs.
///
/// # Safety
/// `count` is null or valid, and `out` is null or writable for that many items.
pub unsafe fn list(
    name: &str,
    device: nvmlDevice_t,
    (out, count, item_bytes): (*mut u8, *mut c_uint, usize),
    fill: impl FnOnce(&Scenario, Device, usize, &mut c_uint) -> Answer<()>,
) -> nvmlReturn_t {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(count) = count.as_mut() else { return NVML_ERROR_INVALID_ARGUMENT };
        let capacity = if out.is_null() { 0 } else { *count as usize };
        call(name, About::Handle(device), Out(out, capacity * item_bytes), |scenario, device| {
            fill(scenario, device?, capacity, count)
        })
    }
}

/// A process list, in records of the scenario's size whatever the caller expects.
///
/// # Safety
/// As for [`list`].
pub unsafe fn processes(
    name: &str,
    device: nvmlDevice_t,
    (out, count): (*mut u8, *mut c_uint),
    kind: Kind,
    size: fn(&Records) -> RecordBytes,
) -> nvmlReturn_t {
    // SAFETY: the caller's promise. Records larger than it expects overrun its buffer, which is
    // the simulated fault.
    unsafe {
        list(name, device, (out, count, 16), |scenario, device, capacity, count| {
            let listed = device.records(kind)?;
            *count = listed.len() as c_uint;
            if listed.len() > capacity {
                return Err(NVML_ERROR_INSUFFICIENT_SIZE);
            }
            if capacity > 0 {
                let RecordBytes(stride) = size(&scenario.records);
                let buffer = std::slice::from_raw_parts_mut(out, capacity * stride);
                records::write(buffer, &listed, stride, scenario.records.style);
            }
            Ok(())
        })
    }
}
