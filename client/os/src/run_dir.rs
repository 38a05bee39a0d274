//! The run folder. Whoever can write to it can switch sampling off and speak for any client, so
//! it is written to only by its owner, and only if nobody else can.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::geteuid;

use crate::whole_file::{Draft, Readers};

/// While a file of this name is in the run folder, sampling is off.
pub const OFF: &str = "off";

/// The agent's socket in it.
pub const SOCKET: &str = "agent.socket";
/// The folder, unless a setting names another.
pub const DEFAULT: &str = "/run/gpu-sampler";

/// Quotes or a comment would name a folder of their own, in which no switch is ever off.
pub fn is_plain(setting: &Path) -> bool {
    setting.is_absolute() && !setting.to_string_lossy().contains(" #")
}

/// Whether a file with this owner speaks for the admin, or for this process's own user.
pub fn is_trusted(file: &fs::Metadata) -> bool {
    [0, geteuid().as_raw()].contains(&file.uid())
}

/// Whether a file is closed to users at large.
pub fn is_private(file: &fs::Metadata) -> bool {
    file.mode() & 0o004 == 0
}

/// Whether something is at `path` that no client would write to.
pub fn is_unsafe(path: &Path) -> bool {
    let is_open =
        |found: fs::Metadata| !found.is_dir() || !is_trusted(&found) || found.mode() & 0o022 != 0;
    path.symlink_metadata().is_ok_and(is_open)
}

/// A run folder that is ours alone. It is held open, so that nobody can swap it after the check.
pub struct RunDir(OwnedFd);

impl RunDir {
    /// Creates the folder if it is missing.
    pub fn claim(path: &Path) -> io::Result<Self> {
        let is_new = match rustix::fs::mkdir(path, Mode::RWXU) {
            Err(Errno::EXIST) => false,
            outcome => outcome.map(|()| true)?,
        };
        let folder = Self::open(path)?;
        if is_new {
            // Whatever the umask, every user's client must be able to see the off file.
            rustix::fs::fchmod(&folder.0, Mode::from_raw_mode(0o755))?;
        }
        Ok(folder)
    }

    /// Fails if it is missing.
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = match rustix::fs::open(path, flags, Mode::empty()) {
            Err(Errno::LOOP | Errno::NOTDIR) => {
                return Err(io::Error::other("it is a link or a file"));
            }
            outcome => outcome?,
        };
        let stat = rustix::fs::fstat(&folder)?;
        let why = match stat.st_uid {
            owner if owner != geteuid().as_raw() => format!("it belongs to user {owner}"),
            _ if stat.st_mode & 0o022 != 0 => "other users can write to it".into(),
            _ => return Ok(Self(folder)),
        };
        Err(io::Error::new(io::ErrorKind::PermissionDenied, why))
    }

    /// An empty file with this mode, open for writing.
    pub fn file(&self, name: &str, mode: u32) -> io::Result<File> {
        let flags = OFlags::WRONLY
            | OFlags::CREATE
            | OFlags::TRUNC
            | OFlags::NOFOLLOW
            | OFlags::NONBLOCK
            | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(mode);
        let file = rustix::fs::openat(&self.0, name, flags, mode)?;
        rustix::fs::fchmod(&file, mode)?;
        Ok(file.into())
    }

    /// Replaces the file `name`, so that it is whole at all times.
    pub fn replace(&self, name: &str, readers: Readers, contents: &[u8]) -> io::Result<()> {
        let path = self.path(name);
        Draft::new(&path, readers, contents)?.replace(&path)
    }

    /// Makes a folder in it that only its owner can open, unless that is there.
    pub fn private_folder(&self, name: &str) -> io::Result<()> {
        match rustix::fs::mkdirat(&self.0, name, Mode::RWXU) {
            Err(Errno::EXIST) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// A path to `name` that is short enough for a socket, and that nobody can redirect.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()).into()
    }

    /// A connection that never blocks to the agent, if there is one and it is our own user's.
    pub fn connect(&self) -> io::Result<OwnedFd> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        net::connect(&socket, &SocketAddrUnix::new(self.path(SOCKET))?)?;
        if crate::sys::peer_user(&socket)? != geteuid().as_raw() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        crate::sys::above_stdio(socket)
    }

    /// Replaces `to` at once.
    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.0, from, &self.0, to)?)
    }

    /// A file that is not there is no error.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        match rustix::fs::unlinkat(&self.0, name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}
