//! The functions that lead from a name to a handle, or from one handle to another.

use std::ffi::CStr;
use std::iter;

use gpu_sampler_nvml_abi::*;
use gpu_sampler_protocol::limits;
use gpu_sampler_protocol::relay::Device;

use super::{checked, export, put, relayed};
use crate::Answer;
use crate::proxy::Proxy;

/// The first of the `handles` that `is_wanted`. Where one could not be asked, it may have been that one.
fn find(
    handles: impl Iterator<Item = Answer<nvmlDevice_t>>,
    is_wanted: impl Fn(nvmlDevice_t) -> Answer<bool>,
) -> Answer<nvmlDevice_t> {
    let mut failure = NVML_ERROR_NOT_FOUND;
    for handle in handles {
        match handle.and_then(|handle| Ok(is_wanted(handle)?.then_some(handle))) {
            Ok(Some(handle)) => return Ok(handle),
            Ok(None) | Err(NVML_ERROR_NOT_FOUND | NVML_ERROR_NO_PERMISSION) => {}
            Err(code) => failure = code,
        }
    }
    Err(failure)
}

fn by_uuid(proxy: &Proxy, wanted: &str) -> Answer<nvmlDevice_t> {
    let with_slices = |gpu: Answer<nvmlDevice_t>| {
        let count = |gpu| proxy.number("nvmlDeviceGetMaxMigDeviceCount", Some(&proxy.device(gpu)?));
        let slots = gpu.and_then(count).unwrap_or(0).min(limits::SLICES as u32);
        iter::once(gpu).chain((0..slots).map(move |slot| proxy.slice(gpu?, slot)))
    };
    let handles = (0..proxy.count()?).map(|index| proxy.gpu(index)).flat_map(with_slices);
    find(handles, |handle| Ok(proxy.uuid(&proxy.device(handle)?)? == wanted))
}

/// The domain, bus and device of an address such as `0000:3B:00.0`, whose domain may be left out.
fn pci_numbers(address: &CStr) -> Option<Vec<u32>> {
    let parts = address.to_str().ok()?.split('.').next()?.rsplit(':').chain(["0"]);
    parts.take(3).map(|part| u32::from_str_radix(part, 16).ok()).collect()
}

fn by_address(proxy: &'static Proxy, address: &CStr) -> Answer<nvmlDevice_t> {
    let wanted = pci_numbers(address).ok_or(NVML_ERROR_INVALID_ARGUMENT)?;
    find((0..proxy.count()?).map(|index| proxy.gpu(index)), |gpu| {
        // The struct starts with the address as text.
        let info = relayed::pci(proxy, gpu, None, size_of::<nvmlPciInfo_t>())?;
        Ok(CStr::from_bytes_until_nul(&info).ok().and_then(pci_numbers).as_ref() == Some(&wanted))
    })
}

export! {
    nvmlDeviceGetHandleByUUID(uuid: *mut c_char, out: *mut nvmlDevice_t) |proxy|
        put(out, by_uuid(proxy, &CStr::from_ptr(checked(uuid)?.as_ptr()).to_string_lossy())?);
    nvmlDeviceGetHandleByPciBusId_v2(address: *mut c_char, out: *mut nvmlDevice_t)
        also nvmlDeviceGetHandleByPciBusId |proxy|
        put(out, by_address(proxy, CStr::from_ptr(checked(address)?.as_ptr()))?);
    nvmlDeviceIsMigDeviceHandle(device: nvmlDevice_t, out: *mut c_uint) |proxy|
        put(out, proxy.device(device)?.slice.is_some().into());
    nvmlDeviceGetDeviceHandleFromMigDeviceHandle(slice: nvmlDevice_t, out: *mut nvmlDevice_t) |proxy| {
        let Device { gpu, slice } = proxy.device(slice)?;
        slice.ok_or(NVML_ERROR_INVALID_ARGUMENT)?;
        put(out, proxy.handle(Device { gpu, slice: None })?)
    };
}
