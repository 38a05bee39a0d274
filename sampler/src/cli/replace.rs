//! A file that readers see whole or not at all.

use std::path::{Path, PathBuf};
use std::{fs, io};

use gpu_sampler_client::Problem;

use gpu_sampler_os::whole_file::{Draft, Readers};

pub struct Replaceable {
    path: PathBuf,
}

impl Replaceable {
    /// Refuses now what could not be written later. Leaves an existing file as it is.
    pub fn check(flag: &str, path: &Path) -> Result<Self, Problem> {
        let checked = || {
            if path == Path::new("-") {
                return Err(io::Error::other("`-` does not stand for stdout here"));
            }
            // A link is written through, not replaced.
            let file = Self { path: path.canonicalize().or_else(|_| std::path::absolute(path))? };
            match fs::metadata(&file.path) {
                Ok(existing) if existing.is_file() => {
                    drop(fs::File::options().append(true).open(&file.path)?)
                }
                Ok(_) => return Err(io::Error::other("it is not a regular file")),
                Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                    return Err(io::ErrorKind::IsADirectory.into());
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
            Draft::new(&file.path, Readers::AsUsual, b"")
                .map_err(|error| io::Error::from(error.kind()))?;
            Ok(file)
        };
        checked().map_err(|error: io::Error| {
            let error = if error.kind() == io::ErrorKind::NotFound { "no such folder".into() } else { error.to_string() };
            super::usage(format!("{flag}: cannot write {path:?}: {error}. Name a file in a folder that you may write to"))
        })
    }

    pub fn replace(&self, text: &str) -> io::Result<()> {
        Draft::new(&self.path, Readers::AsUsual, text.as_bytes())?.synced()?.replace(&self.path)
    }
}
