//! How a flag takes a path.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};

/// Flags take what their variables take, such as the end of a line in a CRLF script.
pub fn trimmed() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(|value| OsStr::from_bytes(value.as_bytes().trim_ascii()).into())
}
