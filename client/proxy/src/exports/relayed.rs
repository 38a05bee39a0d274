//! The functions that are relayed to the real library. Only the documented size of each answer is
//! copied back, whatever the driver wrote.

use std::mem::offset_of;

use gpu_sampler_nvml_abi::*;
use gpu_sampler_protocol::limits;
use gpu_sampler_protocol::relay::Argument::{self, Number};
use gpu_sampler_protocol::relay::Returned;

use super::{checked, export, put, put_bytes};
use crate::proxy::{Proxy, buffer, word};
use crate::{Answer, clocks};

/// The struct of the older PCI calls ends in four reserved words, not in the long address.
const OLD_PCI_BYTES: usize = 52;
/// The first `nvmlDeviceAttributes_t` had five words.
const OLD_ATTRIBUTES_BYTES: usize = 20;

fn fetch(
    proxy: &'static Proxy,
    name: &str,
    device: nvmlDevice_t,
    rest: &[Argument],
) -> Answer<Vec<u8>> {
    proxy.fetch(name, Some(&proxy.device(device)?), rest)
}

/// `link` chooses the far end of an NVLink.
pub fn pci(
    proxy: &'static Proxy,
    device: nvmlDevice_t,
    link: Option<c_uint>,
    bytes: usize,
) -> Answer<Vec<u8>> {
    let out = buffer(size_of::<nvmlPciInfo_t>());
    let mut info = match link {
        None => fetch(proxy, "nvmlDeviceGetPciInfo_v3", device, &[out]),
        Some(link) => {
            fetch(proxy, "nvmlDeviceGetNvLinkRemotePciInfo_v2", device, &[Number(link), out])
        }
    }?;
    let (numbers, address) = (offset_of!(nvmlPciInfo_t, domain), offset_of!(nvmlPciInfo_t, busId));
    if !info[..numbers].contains(&0) || !info[address..].contains(&0) {
        return Err(NVML_ERROR_UNKNOWN);
    }
    info.truncate(if bytes == OLD_PCI_BYTES { address } else { bytes });
    info.resize(bytes, 0);
    Ok(info)
}

/// # Safety
/// `out` is null or writable for `length` bytes.
unsafe fn put_text(out: *mut c_char, length: c_uint, text: String) -> Answer<()> {
    if text.len() >= length as usize {
        return Err(NVML_ERROR_INSUFFICIENT_SIZE);
    }
    // SAFETY: the caller's promise, and the text fits.
    unsafe { put_bytes(out, (text + "\0").as_bytes()) }
}

/// # Safety
/// `count` is null or valid, and `out` is null or has room for that many clocks.
unsafe fn clocks(
    proxy: &'static Proxy,
    name: &str,
    device: nvmlDevice_t,
    memory_mhz: Option<c_uint>,
    (count, out): (*mut c_uint, *mut c_uint),
) -> Answer<()> {
    // SAFETY: the caller's promise, and no more than its capacity is copied.
    unsafe {
        let capacity = if out.is_null() {
            0
        } else {
            checked(count)?.read().min(limits::BUFFER_BYTES as u32 / 4)
        };
        let lists =
            [Argument::Buffer { bytes: 4, first_word: capacity }, buffer(capacity as usize * 4)];
        let arguments: Vec<_> = memory_mhz.map(Number).into_iter().chain(lists).collect();
        let Returned { code, buffers } =
            proxy.relay(name, Some(&proxy.device(device)?), &arguments)?;
        match (code, word(&buffers)) {
            (NVML_SUCCESS, Ok(0)) => put(count, 0),
            (NVML_SUCCESS, Ok(found)) if found <= capacity => {
                put_bytes(out, &buffers[4..][..found as usize * 4]).and(put(count, found))
            }
            (NVML_SUCCESS, _) => Err(NVML_ERROR_UNKNOWN),
            (NVML_ERROR_INSUFFICIENT_SIZE, Ok(needed)) => put(count, needed).and(Err(code)),
            _ => Err(code),
        }
    }
}

/// Exports each row of the table of getters.
macro_rules! relay_getters {
    ($($function:ident($($number:ident),*) -> $($out:ident: $type:ty),+;)*) => {$(
        export! {
            $function(device: nvmlDevice_t $(, $number: c_uint)* $(, $out: *mut $type)+) |proxy| {
                let arguments = [$(Number($number),)* $(buffer(size_of::<$type>())),+];
                let mut bytes = fetch(proxy, stringify!($function), device, &arguments)?.into_iter();
                $(put_bytes($out, &Vec::from_iter(bytes.by_ref().take(size_of::<$type>())))?;)+
                Ok(())
            };
        }
    )*};
}

gpu_sampler_nvml_abi::getters!(relay_getters);

macro_rules! clock_controls {
    ($($set:ident $reset:ident;)*) => {$(
        export! {
            $set(device: nvmlDevice_t, first_mhz: c_uint, second_mhz: c_uint) |proxy|
                clocks::set(proxy, stringify!($set), proxy.device(device)?, [first_mhz, second_mhz]);
            $reset(device: nvmlDevice_t) |proxy|
                clocks::reset(proxy, stringify!($reset), proxy.device(device)?);
        }
    )*};
}

clock_controls! {
    nvmlDeviceSetApplicationsClocks nvmlDeviceResetApplicationsClocks;
    nvmlDeviceSetGpuLockedClocks nvmlDeviceResetGpuLockedClocks;
    nvmlDeviceSetMemoryLockedClocks nvmlDeviceResetMemoryLockedClocks;
}

export! {
    nvmlSystemGetDriverVersion(out: *mut c_char, length: c_uint) |proxy|
        put_text(out, length, proxy.text("nvmlSystemGetDriverVersion", None)?);
    nvmlSystemGetNVMLVersion(out: *mut c_char, length: c_uint) |proxy|
        put_text(out, length, proxy.text("nvmlSystemGetNVMLVersion", None)?);
    nvmlDeviceGetName(device: nvmlDevice_t, out: *mut c_char, length: c_uint) |proxy|
        put_text(out, length, proxy.text("nvmlDeviceGetName", Some(&proxy.device(device)?))?);
    nvmlDeviceGetSerial(device: nvmlDevice_t, out: *mut c_char, length: c_uint) |proxy|
        put_text(out, length, proxy.text("nvmlDeviceGetSerial", Some(&proxy.device(device)?))?);
    nvmlDeviceGetUUID(device: nvmlDevice_t, out: *mut c_char, length: c_uint) |proxy|
        put_text(out, length, proxy.uuid(&proxy.device(device)?)?);
    nvmlSystemGetCudaDriverVersion(out: *mut c_uint) |proxy|
        put(out, proxy.number("nvmlSystemGetCudaDriverVersion", None)?);
    nvmlSystemGetCudaDriverVersion_v2(out: *mut c_uint) |proxy|
        put(out, proxy.number("nvmlSystemGetCudaDriverVersion_v2", None)?);

    nvmlDeviceGetPciInfo_v3(device: nvmlDevice_t, out: *mut nvmlPciInfo_t) |proxy|
        put_bytes(out, &pci(proxy, device, None, size_of::<nvmlPciInfo_t>())?);
    nvmlDeviceGetPciInfo_v2(device: nvmlDevice_t, out: *mut u8) also nvmlDeviceGetPciInfo |proxy|
        put_bytes(out, &pci(proxy, device, None, OLD_PCI_BYTES)?);
    nvmlDeviceGetNvLinkRemotePciInfo_v2(
        device: nvmlDevice_t, link: c_uint, out: *mut nvmlPciInfo_t
    ) |proxy| put_bytes(out, &pci(proxy, device, Some(link), size_of::<nvmlPciInfo_t>())?);
    nvmlDeviceGetNvLinkRemotePciInfo(device: nvmlDevice_t, link: c_uint, out: *mut u8) |proxy|
        put_bytes(out, &pci(proxy, device, Some(link), OLD_PCI_BYTES)?);

    nvmlDeviceGetMemoryInfo_v2(device: nvmlDevice_t, out: *mut nvmlMemory_v2_t) |proxy| {
        let bytes = size_of::<nvmlMemory_v2_t>() as u32;
        let versioned = Argument::Buffer { bytes, first_word: (*checked(out)?.as_ptr()).version };
        put_bytes(out, &fetch(proxy, "nvmlDeviceGetMemoryInfo_v2", device, &[versioned])?)
    };
    nvmlDeviceGetTemperatureV(device: nvmlDevice_t, out: *mut nvmlTemperature_v1_t) |proxy| {
        let asked = checked(out)?.read();
        // A relayed buffer can be given only its first word, so the sensor stays 0.
        if asked.sensorType != NVML_TEMPERATURE_GPU {
            return Err(NVML_ERROR_NOT_SUPPORTED);
        }
        let versioned = Argument::Buffer { bytes: size_of_val(&asked) as u32, first_word: asked.version };
        put_bytes(out, &fetch(proxy, "nvmlDeviceGetTemperatureV", device, &[versioned])?)
    };
    nvmlDeviceGetRemappedRows(
        device: nvmlDevice_t, corrected: *mut c_uint, uncorrected: *mut c_uint, pending: *mut c_uint,
        failed: *mut c_uint
    ) |proxy| {
        let words = fetch(proxy, "nvmlDeviceGetRemappedRows", device, &[buffer(16)])?;
        let mut pairs = [corrected, uncorrected, pending, failed].into_iter().zip(words.chunks(4));
        pairs.try_for_each(|(out, bytes)| put(out, word(bytes)?))
    };
    nvmlDeviceGetMemoryErrorCounter(
        device: nvmlDevice_t, kind: c_uint, counter: c_uint, place: c_uint, out: *mut c_ulonglong
    ) |proxy| {
        let arguments = [Number(kind), Number(counter), Argument::Buffer { bytes: 8, first_word: place }];
        put_bytes(out, &fetch(proxy, "nvmlDeviceGetMemoryErrorCounter", device, &arguments)?)
    };
    nvmlDeviceGetFieldValues(device: nvmlDevice_t, count: c_int, fields: *mut nvmlFieldValue_t) |proxy| {
        for place in 0..usize::try_from(count).map_err(|_| NVML_ERROR_INVALID_ARGUMENT)? {
            let field = checked(fields)?.add(place).as_ptr();
            let id = Argument::Buffer { bytes: size_of::<nvmlFieldValue_t>() as u32, first_word: (*field).fieldId };
            put_bytes(field, &fetch(proxy, "nvmlDeviceGetFieldValues", device, &[Number((*field).scopeId), id])?)?;
        }
        Ok(())
    };
    nvmlDeviceGetCpuAffinity(device: nvmlDevice_t, words: c_uint, out: *mut c_ulong) |proxy| {
        let words = words.min((limits::BUFFER_BYTES / size_of::<c_ulong>()) as c_uint);
        let arguments = [Number(words), buffer(words as usize * size_of::<c_ulong>())];
        put_bytes(out, &fetch(proxy, "nvmlDeviceGetCpuAffinity", device, &arguments)?)
    };

    nvmlDeviceGetMaxMigDeviceCount(device: nvmlDevice_t, out: *mut c_uint) |proxy| {
        let slots = proxy.number("nvmlDeviceGetMaxMigDeviceCount", Some(&proxy.device(device)?))?;
        if slots as usize <= limits::SLICES { put(out, slots) } else { Err(NVML_ERROR_UNKNOWN) }
    };
    nvmlDeviceGetMigDeviceHandleByIndex(
        device: nvmlDevice_t, slot: c_uint, out: *mut nvmlDevice_t
    ) |proxy| put(out, proxy.slice(device, slot)?);
    nvmlDeviceGetAttributes(device: nvmlDevice_t, out: *mut u8) |proxy| {
        let arguments = [buffer(size_of::<nvmlDeviceAttributes_t>())];
        let attributes = fetch(proxy, "nvmlDeviceGetAttributes_v2", device, &arguments)?;
        put_bytes(out, &attributes[..OLD_ATTRIBUTES_BYTES])
    };

    nvmlDeviceGetSupportedMemoryClocks(
        device: nvmlDevice_t, count: *mut c_uint, out: *mut c_uint
    ) |proxy| clocks(proxy, "nvmlDeviceGetSupportedMemoryClocks", device, None, (count, out));
    nvmlDeviceGetSupportedGraphicsClocks(
        device: nvmlDevice_t, mhz: c_uint, count: *mut c_uint, out: *mut c_uint
    ) |proxy| clocks(proxy, "nvmlDeviceGetSupportedGraphicsClocks", device, Some(mhz), (count, out));
}
