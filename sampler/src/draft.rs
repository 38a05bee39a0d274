//! A file that is written in full before it gets its name.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// `text` on disk. Hidden, and without the file's ending, so that no collector picks it up.
pub fn draft(folder: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut draft = tempfile::Builder::new()
        .prefix(".gpu-sampler-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    if !text.is_empty() {
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_data()?;
    }
    Ok(draft)
}
