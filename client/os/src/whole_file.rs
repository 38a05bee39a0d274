//! The one way to write a file so that it is whole at all times: as a draft, which then gets its name.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{XattrFlags, fsetxattr};
use tempfile::NamedTempFile;

/// Who may read a file. Only its owner can change it.
#[derive(Clone, Copy, PartialEq)]
pub enum Readers {
    /// Whatever the umask.
    Everyone,
    /// Its owner and this user. Where there are no POSIX ACLs, only its owner.
    Only(u32),
    /// The same with two users.
    Both(u32, u32),
    /// As for the file that it replaces, or else as the umask says.
    AsUsual,
}

impl Readers {
    /// For a file that is private to `user` if there is one, and that a `second` may then read too.
    pub fn of(user: Option<u32>, second: Option<u32>) -> Self {
        user.map_or(Self::Everyone, |user| Self::Both(user, second.unwrap_or(user)))
    }
}

/// A file that is hidden, so that no reader picks it up. Dropping it removes it.
pub struct Draft(NamedTempFile);

impl Draft {
    /// In the folder of `path`. Its name begins with a dot and the name of that.
    pub fn new(path: &Path, readers: Readers, contents: &[u8]) -> io::Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let prefix = format!(".{name:.60}-");
        let mode = if readers == Readers::AsUsual { 0o666 } else { 0o600 };
        let mut builder = tempfile::Builder::new();
        builder.prefix(&prefix).permissions(Permissions::from_mode(mode));
        let draft = builder.tempfile_in(path.parent().ok_or(ErrorKind::IsADirectory)?)?;
        let mut file = draft.as_file();
        match readers {
            Readers::Everyone => file.set_permissions(Permissions::from_mode(0o644))?,
            Readers::Only(0) | Readers::Both(0, 0) => {}
            Readers::Only(uid) => _ = let_read(file, &[uid]),
            Readers::Both(one, other) => _ = let_read(file, &[one.min(other), one.max(other)]),
            Readers::AsUsual => {
                if let Ok(existing) = fs::metadata(path) {
                    file.set_permissions(existing.permissions())?;
                }
            }
        }
        file.write_all(contents)?;
        Ok(Self(draft))
    }

    /// Waits until it is on the disk.
    pub fn synced(self) -> io::Result<Self> {
        self.0.as_file().sync_data().map(|()| self)
    }

    /// Gives it its name, in place of any file that has that.
    pub fn replace(self, path: &Path) -> io::Result<()> {
        Ok(self.0.persist(path).map(drop)?)
    }

    /// The same, but it fails with `AlreadyExists` if the name is taken.
    pub fn create(self, path: &Path) -> io::Result<()> {
        Ok(self.0.persist_noclobber(path).map(drop)?)
    }

    /// Whether its file system can open it to a single user.
    pub fn has_acls(&self) -> bool {
        let_read(self.0.as_file(), &[0]).is_ok()
    }
}

/// Sets a POSIX ACL, in the format of `linux/posix_acl_xattr.h`. `uids` must rise.
fn let_read(file: &File, uids: &[u32]) -> io::Result<()> {
    let (read, write, nobody) = (4_u16, 2, u32::MAX);
    let (owner, user, group, mask, others) = (0x01_u16, 0x02, 0x04, 0x10, 0x20);
    let mut entries = vec![(owner, read | write, nobody)];
    entries.extend(uids.iter().map(|uid| (user, read, *uid)));
    entries.extend([(group, 0, nobody), (mask, read, nobody), (others, 0, nobody)]);
    entries.dedup();
    let mut acl = 2_u32.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        acl.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    Ok(fsetxattr(file, "system.posix_acl_access", &acl, XattrFlags::empty())?)
}
