//! Reads options of the form `name=value`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use gpu_sampler_client::Builder;

use crate::boundary::Failure;

pub fn apply(builder: Builder, option: &OsStr) -> Result<Builder, Failure> {
    let refuse = |why: &str| Failure::setting(format!("option {option:?}: {why}"));
    let mut parts = option.as_bytes().splitn(2, |byte| *byte == b'=');
    let (Some(name), Some(value @ [_, ..])) = (parts.next(), parts.next()) else {
        return Err(refuse("write it as name=value"));
    };
    let name = String::from_utf8_lossy(name);
    builder.option(&name, OsStr::from_bytes(value)).map_err(|why| refuse(&why.to_string()))
}
