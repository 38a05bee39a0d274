//! A folder inside the report folder. Root on any node can write there, so no link is followed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use gpu_sampler_records::folder;

/// It is reached by its descriptor, so nothing can take its place meanwhile.
pub struct Pinned {
    folder: File,
    /// For messages.
    pub shown: PathBuf,
}

impl Pinned {
    /// The report folder itself is the admin's to name, and may be a link.
    pub fn report_dir(path: &Path) -> io::Result<Self> {
        let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;
        Ok(Self { folder, shown: path.into() })
    }

    /// `None` if it does not exist.
    pub fn folder(&self, name: &str) -> io::Result<Option<Self>> {
        match self.open(name, libc::O_DIRECTORY) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.about(name, error)),
            Ok(folder) => Ok(Some(Self { folder, shown: self.shown.join(name) })),
        }
    }

    pub fn file(&self, name: &str) -> io::Result<File> {
        self.open(name, libc::O_NONBLOCK)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.folder.as_raw_fd()).into()
    }

    /// In order, and without drafts.
    pub fn names(&self) -> io::Result<Vec<String>> {
        let files = folder::files(&self.path(""), "").map_err(|error| self.about("", error))?;
        Ok(files.into_iter().map(|(name, _)| name).collect())
    }

    /// When a file in it last came or went, in nanoseconds of Unix time.
    pub fn changed(&self) -> io::Result<i64> {
        let about = self.folder.metadata()?;
        Ok(about.mtime().saturating_mul(1_000_000_000).saturating_add(about.mtime_nsec()))
    }

    /// Waits until its names are on the disk.
    pub fn sync(&self) -> io::Result<()> {
        self.folder.sync_all()
    }

    /// `error`, with the path of the file that it is about.
    pub fn about(&self, name: &str, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{:?}: {error}", self.shown.join(name)))
    }

    fn open(&self, name: &str, flags: i32) -> io::Result<File> {
        File::options().read(true).custom_flags(flags | libc::O_NOFOLLOW).open(self.path(name))
    }
}
