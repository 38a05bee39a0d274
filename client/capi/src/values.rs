//! What readings and totals share: unknown numbers, strings, lists and problems.
//!
//! A struct that C sees only ever gains fields at its end, and all-zero bytes in a new field must
//! mean unknown. None may end in padding, where a new field would hide from `sizeof`.

use std::ffi::{CString, c_char};
use std::ptr;

use gpu_sampler_client as client;

use crate::boundary::Failure;

/// A whole number that may be unknown.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MaybeU64 {
    /// Whether `value` means anything.
    known: bool,
    /// `UINT64_MAX` for a figure that was not measured, so that it never passes for 0.
    value: u64,
}

/// A real number that may be unknown.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MaybeF64 {
    /// Whether `value` means anything.
    known: bool,
    /// NaN for a figure that was not measured, so that it never passes for 0.
    value: f64,
}

pub fn whole(number: Option<impl Into<u64>>) -> MaybeU64 {
    MaybeU64 { known: number.is_some(), value: number.map_or(u64::MAX, Into::into) }
}

pub fn real(number: Option<f64>) -> MaybeF64 {
    MaybeF64 { known: number.is_some(), value: number.unwrap_or(f64::NAN) }
}

pub fn count<T>(list: Option<&Vec<T>>) -> MaybeU64 {
    whole(list.map(|list| list.len() as u64))
}

/// Why a figure, a GPU or a whole sample is missing.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Problem {
    /// For programs: "crash", "hang", "no_library" and so on.
    kind: *const c_char,
    /// For people: one line.
    message: *const c_char,
    /// The driver call that it concerns.
    call: *const c_char,
    /// The GPU that it concerns.
    gpu_uuid: *const c_char,
    /// Where that GPU was last seen.
    gpu_index: MaybeU64,
}

impl Problem {
    pub fn new(problem: &client::Problem, strings: &mut Strings) -> Self {
        let gpu = problem.gpu.as_ref();
        Self {
            kind: strings.keep(problem.kind.name()),
            message: strings.keep(problem.message.as_str()),
            call: strings.keep(problem.call.as_deref()),
            gpu_uuid: strings.keep(gpu.and_then(|gpu| gpu.uuid.as_deref())),
            gpu_index: whole(gpu.map(|gpu| gpu.index)),
        }
    }
}

/// Owns the strings that a handle's structs point to.
#[derive(Default)]
pub struct Strings(Vec<Vec<u8>>);

impl Strings {
    pub fn keep<'a>(&mut self, text: impl Into<Option<&'a str>>) -> *const c_char {
        let Some(text) = text.into() else { return ptr::null() };
        let bytes = c_string(text).into_bytes_with_nul();
        let pointer = bytes.as_ptr().cast();
        self.0.push(bytes);
        pointer
    }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

pub fn nth<'a, T>(name: &str, list: &'a [T], index: usize) -> Result<&'a T, Failure> {
    let beyond = || format!("there is no {name} {index}: the count is {}", list.len());
    list.get(index).ok_or_else(|| Failure::argument(beyond()))
}
