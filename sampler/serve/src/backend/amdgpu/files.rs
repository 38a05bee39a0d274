//! Every read of the kernel's files. Each is noted as a driver call, since it can block on the firmware.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use gpu_sampler_protocol::{Problem, ProblemKind, limits, text};

use crate::backend::activity::Activity;

/// A page, which is all that sysfs gives on most machines, and more than any file here holds.
const MOST_BYTES: u64 = 4096;

/// `None` for a file that this kernel or this GPU does not have, which is no fault.
pub type Found<T> = Result<Option<T>, Problem>;

pub enum Tree {
    Mounted(PathBuf),
    /// The contents of each file, by its path.
    Simulated(BTreeMap<String, Vec<u8>>),
}

/// Paths are relative to the root of sysfs.
pub struct Files {
    pub tree: Tree,
    pub activity: &'static Activity,
}

impl Files {
    pub fn bytes(&self, path: &str) -> Found<Vec<u8>> {
        let root = match &self.tree {
            Tree::Mounted(root) => root,
            Tree::Simulated(files) => return Ok(files.get(path).cloned()),
        };
        let (_call, mut bytes) = (self.activity.calling(&call(path)), Vec::new());
        let read = File::open(root.join(path))
            .and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes));
        judged(path, read.map(|_| bytes))
    }

    /// What `parse` makes of the file. If that is nothing, the file holds junk.
    pub fn parsed<T>(&self, path: &str, parse: impl FnOnce(&str) -> Option<T>) -> Found<T> {
        let Some(bytes) = self.bytes(path)? else { return Ok(None) };
        let value = str::from_utf8(bytes.trim_ascii()).ok().and_then(parse);
        value.map(Some).ok_or_else(|| junk(path))
    }

    pub fn number(&self, path: &str, most: u64) -> Found<u64> {
        self.parsed(path, |text| text.parse().ok().filter(|number| *number <= most))
    }

    /// An empty file counts as absent.
    pub fn text(&self, path: &str) -> Found<String> {
        let bytes = self.bytes(path)?.unwrap_or_default();
        let line = text::printable(bytes.trim_ascii(), limits::NAME_BYTES);
        Ok((!line.is_empty()).then_some(line))
    }

    /// The names in a folder.
    pub fn list(&self, path: &str) -> Found<BTreeSet<String>> {
        let root = match &self.tree {
            Tree::Mounted(root) => root,
            Tree::Simulated(files) => {
                let below = files.keys().filter_map(|it| it.strip_prefix(path)?.strip_prefix('/'));
                let names = below.filter_map(|rest| Some(rest.split('/').next()?.to_owned()));
                return Ok(Some(names.collect()));
            }
        };
        let _call = self.activity.calling(&call(path));
        let name =
            |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
        judged(path, fs::read_dir(root.join(path)).and_then(|entries| entries.map(name).collect()))
    }
}

pub fn junk(path: &str) -> Problem {
    Problem::new(ProblemKind::Implausible, format!("/sys/{path} holds an impossible value"))
        .in_call(&*call(path))
}

/// The file's name without any number at its end, so that one fault has one name.
fn call(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_').into()
}

fn judged<T>(path: &str, outcome: io::Result<T>) -> Found<T> {
    let error = match outcome {
        Ok(value) => return Ok(Some(value)),
        Err(error) => error,
    };
    let kind = match error.raw_os_error() {
        Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODATA | libc::EINVAL) => return Ok(None),
        // The file was removed while it was open, as when its process has ended.
        Some(libc::ENODEV) => return Ok(None),
        Some(libc::EACCES | libc::EPERM) => ProblemKind::NoPermission,
        _ => ProblemKind::QueryFailed,
    };
    Err(Problem::new(kind, format!("/sys/{path}: {error}")).in_call(&*call(path)))
}
