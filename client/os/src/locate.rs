//! Finds the sampler binary. Never through `PATH` or the working directory, which may be a job's.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::sys;

const NAME: &str = "gpu-sampler";
/// Under the prefix. It has the same name so that its processes do.
const SMALL_SAMPLER: &str = "lib/gpu-sampler/serve/gpu-sampler";
/// What to do when the program cannot be run.
pub const REMEDY: &str = "Install gpu-sampler, or set GPU_SAMPLER_BINARY to its path";

/// Its path, or where it was looked for.
pub fn binary() -> Result<PathBuf, String> {
    let holders = [sys::own_library(), std::env::current_exe().ok()];
    let holders = holders.into_iter().flatten().filter(|path| path.is_absolute());
    let near = holders.flat_map(|holder| folders_near(&holder.canonicalize().unwrap_or(holder)));
    let mut folders: Vec<PathBuf> =
        near.chain(["/usr/local/bin".into(), "/usr/bin".into()]).collect();
    let mut seen = BTreeSet::new();
    folders.retain(|folder| seen.insert(folder.clone()));
    folders.iter().map(|folder| folder.join(NAME)).find(|path| path.is_file()).ok_or_else(|| {
        let folders: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
        format!("no {NAME} in {}. {REMEDY}", folders.join(", "))
    })
}

/// What to run for `program serve`: the small program that an installed tree has for it, else
/// `program` itself.
pub fn sampler_of(program: &Path) -> PathBuf {
    let installed = program.canonicalize().ok().filter(|path| path.ends_with("bin/gpu-sampler"));
    let prefix = installed.as_deref().and_then(|path| path.ancestors().nth(2));
    // In a folder like `/tmp`, anybody could add a `lib` beside our `bin`.
    let is_closed =
        |prefix: &&Path| prefix.metadata().is_ok_and(|it| it.mode() & libc::S_IWOTH == 0);
    let small = prefix.filter(is_closed).map(|prefix| prefix.join(SMALL_SAMPLER));
    small.filter(|path| path.is_file()).unwrap_or_else(|| program.into())
}

/// The holder's own folder, and the `bin` of the prefix that it is installed under. No other
/// ancestor is tried: one of them could be `/tmp`.
fn folders_near(holder: &Path) -> Vec<PathBuf> {
    let is_installed = |folder: &&Path| {
        folder
            .file_name()
            .is_some_and(|name| ["lib", "lib64", "sbin", "libexec"].iter().any(|n| name == *n))
    };
    let prefix = holder.ancestors().skip(1).take(3).find(is_installed).and_then(Path::parent);
    holder
        .parent()
        .map(Path::to_owned)
        .into_iter()
        .chain(prefix.map(|prefix| prefix.join("bin")))
        .collect()
}
