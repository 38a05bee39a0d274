//! Reads a record from the report folder, which a later release or a site's own script may have written.

use std::io::{self, ErrorKind};
use std::path::Path;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Record, State, folder};
use gpu_sampler_accounting::json::SCHEMA;

pub trait Stored: DeserializeOwned {
    fn schema(&self) -> u32;
}

impl Stored for Record {
    fn schema(&self) -> u32 {
        self.schema
    }
}

/// The record, and a remark for its reader if any of it had to be guessed or left out.
pub fn read<T: Stored>(path: &Path, buffer: &mut Vec<u8>) -> io::Result<(T, Option<String>)> {
    let read = folder::read(path, buffer);
    with_remark(read, buffer)
}

/// The same for the `text` of a record that has been stored elsewhere.
pub fn parse<T: Stored>(text: &[u8]) -> io::Result<(T, Option<String>)> {
    with_remark(serde_json::from_slice(text).map_err(io::Error::from), text)
}

fn with_remark<T: Stored>(read: io::Result<T>, text: &[u8]) -> io::Result<(T, Option<String>)> {
    let mut remarks = Vec::new();
    let record: T = match read {
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            let Ok(mut value @ Value::Object(_)) = serde_json::from_slice(text) else {
                return Err(error);
            };
            mend(&mut value, &mut remarks);
            serde_json::from_value(value).map_err(|_| error)?
        }
        outcome => outcome?,
    };
    if record.schema() != SCHEMA {
        let schema = record.schema();
        remarks.push(format!("it has schema {schema}, and is read as schema {SCHEMA}"));
    }
    let remark = (!remarks.is_empty()).then(|| remarks.join("; "));
    Ok((record, remark))
}

fn mend(record: &mut Value, remarks: &mut Vec<String>) {
    if record.get("state").is_some_and(|it| serde_json::from_value::<State>(it.clone()).is_err()) {
        // That claims no end, and after a silence the job counts as interrupted.
        record["state"] = json!(State::Running);
        remarks.push("its state is unknown to this version, and is taken as running".into());
    }
    let time = |key: &str| record.get(key)?.as_str()?.parse::<Timestamp>().ok();
    let length = time("started").zip(time("time")).map(|(from, to)| to.duration_since(from));
    let mut filled = Vec::new();
    fill(record, "elapsed_seconds", length.map(|it| it.as_secs_f64()), &mut filled);
    let elapsed = record.get("elapsed_seconds").and_then(Value::as_f64);
    let mut gpu_seconds = Some(0.0);
    for gpu in record.get_mut("gpus").and_then(Value::as_array_mut).into_iter().flatten() {
        fill(gpu, "gpu_seconds", elapsed, &mut filled);
        fill_unmeasured(gpu, &mut filled);
        gpu_seconds = gpu_seconds.zip(gpu["gpu_seconds"].as_f64()).map(|(sum, one)| sum + one);
    }
    fill(record, "gpu_seconds", gpu_seconds, &mut filled);
    fill_unmeasured(record, &mut filled);
    if !filled.is_empty() {
        filled.sort_unstable();
        filled.dedup();
        let keys = filled.join(", ");
        remarks.push(format!(
            "it has no number for {keys}, so a time comes from its other times, and what is not \
             known to be measured counts as unmeasured"
        ));
    }
}

fn fill_unmeasured(figures: &mut Value, filled: &mut Vec<&'static str>) {
    fill(figures, "coverage", Some(0.0), filled);
    if fill(figures, "sm_measured_seconds", Some(0.0), filled) {
        // Work without the time that it took would flatter every sum that it enters.
        figures["sm_seconds"] = Value::Null;
    }
}

/// Returns whether `key` was `null`, and now has the `number`.
fn fill(
    figures: &mut Value,
    key: &'static str,
    number: Option<f64>,
    filled: &mut Vec<&'static str>,
) -> bool {
    let (Some(value @ Value::Null), Some(number)) = (figures.get_mut(key), number) else {
        return false;
    };
    *value = json!(number);
    filled.push(key);
    true
}
