//! Reads options of the form `name=value`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use gpu_sampler_client::Builder;
use gpu_sampler_client::internals::parse_duration;

use crate::boundary::Failure;

const NAMES: &str = "library, simulate, binary, run_dir, timeout, start_timeout, interval, \
                     disable or ignore_environment";

pub fn apply(builder: Builder, option: &OsStr) -> Result<Builder, Failure> {
    let refuse = |why: &str| Failure::setting(format!("option {option:?}: {why}"));
    let mut parts = option.as_bytes().splitn(2, |byte| *byte == b'=');
    let (Some(name), Some(value @ [_, ..])) = (parts.next(), parts.next()) else {
        return Err(refuse("write it as name=value"));
    };
    let path = OsStr::from_bytes(value);
    let duration = || parse_duration(&path.to_string_lossy()).map_err(|e| refuse(&e.to_string()));
    let switch = || match value {
        b"1" => Ok(true),
        b"0" => Ok(false),
        _ => Err(refuse("the value is 1 or 0")),
    };
    Ok(match name {
        b"library" => builder.library(path),
        b"simulate" => builder.simulate(path),
        b"binary" => builder.binary(path),
        b"run_dir" => builder.run_dir(path),
        b"timeout" => builder.timeout(duration()?),
        b"start_timeout" => builder.start_timeout(duration()?),
        b"interval" => builder.interval(duration()?),
        b"disable" => builder.disable(switch()?),
        b"ignore_environment" if switch()? => builder.ignore_environment(),
        b"ignore_environment" => builder,
        _ => return Err(refuse(&format!("no such name; use {NAMES}"))),
    })
}
