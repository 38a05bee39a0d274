//! Macros that declare something and also describe it as data.
#![allow(unsafe_code)]

pub struct Struct {
    pub name: &'static str,
    pub size: usize,
    pub fields: &'static [Field],
}

pub struct Field {
    pub name: &'static str,
    /// As Rust spells it.
    pub type_name: &'static str,
    pub offset: usize,
    pub size: usize,
}

pub struct Signature {
    pub name: &'static str,
    /// The types, as Rust spells them.
    pub arguments: &'static [&'static str],
}

/// A type that can be read from whatever bytes a driver left.
///
/// # Safety
/// Every bit pattern must be a valid value.
pub unsafe trait Plain: Copy {}

// SAFETY: an integer has no invalid values.
unsafe impl Plain for u32 {}
// SAFETY: an integer has no invalid values.
unsafe impl Plain for u64 {}
// SAFETY: a raw pointer has no invalid values.
unsafe impl Plain for *mut std::ffi::c_void {}

macro_rules! constants {
    ($($name:ident = $value:expr,)*) => {
        $(pub const $name: c_uint = $value;)*
        pub const CONSTANTS: &[(&str, c_uint)] = &[$((stringify!($name), $name)),*];
    };
}

macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {
        $(
            #[repr(C)]
            #[derive(Debug, Clone, Copy, Default)]
            pub struct $name { $(pub $field: $type),* }

            #[allow(unsafe_code)]
            // SAFETY: the fields are numbers, raw pointers and arrays of such.
            unsafe impl Plain for $name {}
        )*
        pub const STRUCTS: &[Struct] = &[$(Struct {
            name: stringify!($name),
            size: size_of::<$name>(),
            fields: &[$(Field {
                name: stringify!($field),
                type_name: stringify!($type),
                offset: std::mem::offset_of!($name, $field),
                size: size_of::<$type>(),
            }),*],
        }),*];
    };
}

pub(crate) use {constants, structs};
