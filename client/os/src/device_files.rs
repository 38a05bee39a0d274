//! The GPUs that a cgroup keeps this process from. The vendors' libraries hide those, so a step's
//! proxy tells the agent of them.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::io::Errno;

use crate::settings_file::Variables;

/// Among the variables of a proxy's first message.
const VARIABLE: &str = "DENIED_MINORS";
/// The files whose names end in a GPU's minor number.
const GPUS: [(&str, &str); 2] = [("/dev", "nvidia"), ("/dev/dri", "renderD")];
const SLICES: (&str, &str) = ("/dev/nvidia-caps", "nvidia-cap");

/// The minor number of each GPU that is closed to us.
pub fn denied_minors() -> Vec<u32> {
    GPUS.into_iter().flat_map(denied).collect()
}

/// Whether some GPU or slice is closed to us.
pub fn is_any_denied() -> bool {
    !denied_minors().is_empty() || !denied(SLICES).is_empty()
}

/// The reverse of [`from_variables`].
pub fn add_to_variables(variables: &mut Variables, minors: &[u32]) {
    let numbers: Vec<String> = minors.iter().map(u32::to_string).collect();
    variables.insert(VARIABLE.into(), numbers.join(",").into());
}

/// The minor numbers that a proxy has sent.
pub fn from_variables(variables: &Variables) -> Vec<u32> {
    let numbers = variables.get(VARIABLE).and_then(|text| text.to_str()).unwrap_or_default();
    numbers.split(',').filter_map(|number| number.parse().ok()).collect()
}

/// The numbers of the files `FOLDER/PREFIXN` that we may not open.
fn denied((folder, prefix): (&str, &str)) -> Vec<u32> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path());
    let number = |file: &PathBuf| file.file_name()?.to_str()?.strip_prefix(prefix)?.parse().ok();
    files.filter_map(|file| number(&file).filter(|_| is_denied(&file))).collect()
}

/// Nothing is opened to find out, since that would run the driver's code.
fn is_denied(file: &Path) -> bool {
    matches!(access(file, Access::READ_OK | Access::WRITE_OK), Err(Errno::PERM | Errno::ACCESS))
}
