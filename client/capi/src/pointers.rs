//! Reads and writes through the caller's pointers.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::{ptr, slice};

use crate::boundary::{Code, Failure, guard};

/// Far above any struct's size, and far below a negative number or an address passed by mistake.
const LARGEST_STRUCT: usize = 4096;
/// Linux has no more pids than this.
const LONGEST_LIST: usize = 1 << 22;

pub fn required<T>(name: &str, pointer: Option<T>) -> Result<T, Failure> {
    pointer.ok_or_else(|| Failure::argument(format!("{name} is NULL")))
}

/// Gives the caller a new handle, or NULL on failure.
pub fn create<T>(
    out: Option<&mut MaybeUninit<*mut T>>,
    make: impl FnOnce() -> Result<T, Failure>,
) -> Code {
    guard(|| {
        let out = required("out", out)?.write(ptr::null_mut());
        *out = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

pub fn destroy<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

/// Writes exactly `size` bytes: as much of the value as fits, then zeros, which read as unknown.
/// On failure nothing is written.
///
/// # Safety
/// `out` is null, or points to `size` writable bytes.
pub unsafe fn fill<T: Copy>(
    out: *mut T,
    size: usize,
    value: impl FnOnce() -> Result<T, Failure>,
) -> Code {
    guard(|| {
        let out = required("out", ptr::NonNull::new(out))?.cast::<u8>();
        if !(1..=LARGEST_STRUCT).contains(&size) || !size.is_multiple_of(align_of::<T>()) {
            return Err(Failure::argument(format!("size is {size}; pass sizeof the struct")));
        }
        let value = value()?;
        // SAFETY: both writes stay within the caller's `size` bytes, and the read within `value`.
        unsafe {
            out.write_bytes(0, size);
            out.copy_from(ptr::NonNull::from(&value).cast(), size.min(size_of::<T>()));
        }
        Ok(())
    })
}

/// # Safety
/// `pointer` is null, or a C string that lives for `'a`.
pub unsafe fn string<'a>(name: &str, pointer: *const c_char) -> Result<&'a OsStr, Failure> {
    required(name, (!pointer.is_null()).then_some(()))?;
    // SAFETY: the caller's promise, and it is not null.
    Ok(OsStr::from_bytes(unsafe { CStr::from_ptr(pointer) }.to_bytes()))
}

/// # Safety
/// `pointer` is null, or `count` values that live for `'a`.
pub unsafe fn list<'a, T>(name: &str, pointer: *const T, count: usize) -> Result<&'a [T], Failure> {
    match count {
        0 => Ok(&[]),
        1..=LONGEST_LIST => {
            required(name, (!pointer.is_null()).then_some(()))?;
            // SAFETY: the caller's promise, and it is not null.
            Ok(unsafe { slice::from_raw_parts(pointer, count) })
        }
        _ => Err(Failure::argument(format!("{count} is too many {name}"))),
    }
}

/// # Safety
/// `pointer` is null, or has room for all the `values`.
pub unsafe fn write_list<T: Copy>(
    name: &str,
    pointer: *mut T,
    values: &[T],
) -> Result<(), Failure> {
    if !values.is_empty() {
        required(name, ptr::NonNull::new(pointer))?;
        // SAFETY: the caller's promise, and it is not null.
        unsafe { pointer.copy_from(values.as_ptr(), values.len()) };
    }
    Ok(())
}

/// # Safety
/// As for [`list`], and as for [`string`] for each entry.
pub unsafe fn strings<'a>(
    name: &str,
    pointer: *const *const c_char,
    count: usize,
) -> Result<Vec<&'a OsStr>, Failure> {
    let entry = format!("an entry of {name}");
    // SAFETY: the caller's promise.
    unsafe { list(name, pointer, count)?.iter().map(|text| string(&entry, *text)).collect() }
}

/// A copy that the caller frees with `free`.
pub fn malloced(bytes: &[u8]) -> Result<*mut c_void, Failure> {
    // SAFETY: a new block of at least that size is written only if there is one.
    unsafe {
        let block = ptr::NonNull::new(libc::malloc(bytes.len().max(1)));
        let block =
            block.ok_or_else(|| Failure::new(Code::GpuSamplerSystemError, "out of memory"))?;
        block.cast::<u8>().as_ptr().copy_from(bytes.as_ptr(), bytes.len());
        Ok(block.as_ptr())
    }
}
