//! The node's settings file, for programs that a scheduler starts without an environment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use crate::settings_table::{self, PREFIX, SETTINGS};

/// Where it is.
pub const PATH: &str = "/etc/gpu-sampler.conf";
const MOST_BYTES: u64 = 64 << 10;

/// Settings by their full names, and `LD_LIBRARY_PATH`.
pub type Variables = BTreeMap<String, OsString>;

/// Those in this process's environment. A setuid process has none, and an empty one is unset.
pub fn environment() -> Variables {
    let full_names = SETTINGS.iter().map(|setting| format!("{PREFIX}{}", setting.name));
    let mut variables = Variables::new();
    for name in full_names.chain(["LD_LIBRARY_PATH".into()]).filter(|_| !crate::sys::is_setuid()) {
        if let Some(value) = std::env::var_os(&name)
            && !value.as_bytes().trim_ascii().is_empty()
        {
            variables.insert(name, value);
        }
    }
    variables
}

/// Adds each of `weaker` that `variables` leaves unset. A library and a scenario are one choice.
pub fn fill_in(variables: &mut Variables, weaker: Variables) {
    let is_driver = |name: &String| name.ends_with("_LIBRARY") || name.ends_with("_SIMULATE");
    let has_driver = variables.keys().any(is_driver);
    for (name, value) in weaker {
        if !(has_driver && is_driver(&name)) {
            variables.entry(name).or_insert(value);
        }
    }
}

/// The file's settings, and a complaint about whatever in it was left out.
pub fn read() -> (Variables, Option<String>) {
    match trusted_text() {
        Ok(text) => parse(&text),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Default::default(),
        Err(error) => (Variables::new(), Some(format!("{PATH} is ignored: {error}"))),
    }
}

/// The same without the settings that the agent reads itself.
pub fn read_fixed() -> (Variables, Option<String>) {
    let (mut variables, complaint) = read();
    variables.retain(|name, _| !is_reloaded(name));
    (variables, complaint)
}

/// The settings that the agent reads itself.
pub fn read_reloaded() -> Variables {
    read().0.into_iter().filter(|(name, _)| is_reloaded(name)).collect()
}

fn is_reloaded(name: &str) -> bool {
    settings_table::find(name).is_some_and(|setting| setting.is_reloaded)
}

fn trusted_text() -> io::Result<String> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(PATH)?;
    let found = file.metadata()?;
    if !found.is_file() || found.uid() != 0 || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("it must be a file that only root can write to (mode 644)"));
    }
    if found.len() > MOST_BYTES {
        return Err(io::Error::other("it is larger than 64 KiB"));
    }
    let mut bytes = Vec::new();
    file.take(MOST_BYTES).read_to_end(&mut bytes)?;
    // A comment may be in any encoding.
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn parse(text: &str) -> (Variables, Option<String>) {
    let (mut variables, mut bad_lines) = (Variables::new(), Vec::new());
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    for (index, line) in text.split(['\n', '\r']).map(str::trim).enumerate() {
        match setting(line) {
            Some((name, "")) => _ = variables.remove(name),
            Some((name, value)) => _ = variables.insert(name.into(), value.into()),
            None if line.is_empty() || line.starts_with(['#', ';']) => {}
            None => bad_lines.push(index + 1),
        }
    }
    let complaint = bad_lines.first().map(|first| {
        let more = if bad_lines.len() > 1 { ", with others like it" } else { "" };
        let names = SETTINGS.iter().map(|setting| setting.name).collect::<Vec<_>>().join(", ");
        format!(
            "{PATH}: line {first} is ignored{more}. Write {PREFIX}NAME=value in UTF-8, with one of {names}"
        )
    });
    (variables, complaint)
}

fn setting(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let name = name.trim();
    let (value, rest) = match value.trim_start().split_at_checked(1) {
        Some((quote @ ("\"" | "'"), quoted)) => quoted.split_once(quote)?,
        _ => (value.split(" #").next()?.split("\t#").next()?.trim(), ""),
    };
    let is_whole = rest.is_empty() || rest.trim_start().starts_with('#');
    let is_utf8 = !value.contains(char::REPLACEMENT_CHARACTER);
    let is_known = settings_table::find(name).is_some();
    (is_whole && is_utf8 && is_known).then_some((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_of_an_environment_file_mean_the_same() {
        for text in [
            "GPU_SAMPLER_REPORT_DIR=/a b",
            "\u{feff}GPU_SAMPLER_REPORT_DIR = /a b \r\n\r\n; note\r\n",
            "# note\nexport GPU_SAMPLER_REPORT_DIR=\"/a b\" # note\n",
            "GPU_SAMPLER_REPORT_DIR=/old\n  GPU_SAMPLER_REPORT_DIR='/a b'\nGPU_SAMPLER_DISABLE=",
            "# note\rGPU_SAMPLER_REPORT_DIR=/a b\t# note",
        ] {
            let wanted = Variables::from([("GPU_SAMPLER_REPORT_DIR".into(), "/a b".into())]);
            assert_eq!(parse(text), (wanted, None), "{text:?}");
        }
    }

    #[test]
    fn a_bad_line_is_named_and_costs_no_other() {
        for line in [
            "GPU_SAMPLER_TIMOUT=2",
            "LD_LIBRARY_PATH=/a",
            "GPU_SAMPLER_TIMEOUT=\"2",
            "2",
            "GPU_SAMPLER_REPORT_DIR=/Ger\u{fffd}t",
        ] {
            let (variables, complaint) = parse(&format!("\n{line}\nGPU_SAMPLER_DISABLE=1"));
            assert!(variables.keys().eq(["GPU_SAMPLER_DISABLE"]), "{line}");
            assert!(complaint.unwrap().contains("line 2 is ignored"), "{line}");
        }
    }
}
