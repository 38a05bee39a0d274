//! Whether Slurm hides each user's jobs from the others. The node's own `slurm.conf` tells, so the
//! controller is not asked.

use std::path::Path;
use std::{fs, io};

/// Files that include each other must not keep us busy.
const MOST_DEPTH: u32 = 8;

#[derive(Default)]
struct Found {
    cluster_name: String,
    private_data: String,
    slurm_user: String,
}

/// A configuration that cannot be read may hide them, so it counts as one that does.
pub fn hides_jobs(slurm_conf: &Path) -> bool {
    let mut found = Found::default();
    found.read(slurm_conf, slurm_conf, 0).is_err() || names_jobs(&found.private_data)
}

/// The uid of `SlurmUser`, who may read every record, since it sends the mail at a job's end.
pub fn slurm_user(slurm_conf: &Path) -> Option<u32> {
    let mut found = Found::default();
    found.read(slurm_conf, slurm_conf, 0).ok()?;
    let by_name = uzers::get_user_by_name(&found.slurm_user).map(|user| user.uid());
    by_name.or(found.slurm_user.parse().ok())
}

/// For the value of `PrivateData`, in which Slurm looks for just these letters.
pub fn names_jobs(private_data: &str) -> bool {
    ["job", "all"].iter().any(|word| private_data.to_lowercase().contains(word))
}

impl Found {
    /// The last value of a key counts. Slurm looks for each included file beside `slurm_conf`.
    fn read(&mut self, slurm_conf: &Path, file: &Path, depth: u32) -> io::Result<()> {
        if depth > MOST_DEPTH {
            return Err(io::ErrorKind::InvalidData.into());
        }
        for line in lines(&String::from_utf8_lossy(&fs::read(file)?)) {
            let line = line.replace('=', " = ");
            let words: Vec<&str> = line.split_whitespace().collect();
            if let [first, name] = words[..]
                && first.eq_ignore_ascii_case("include")
            {
                let included = slurm_conf.with_file_name(name.replace("%c", &self.cluster_name));
                self.read(slurm_conf, &included, depth + 1)?;
            }
            for (at, key) in words.iter().enumerate() {
                let ["=", value, rest @ ..] = &words[at + 1..] else { continue };
                if key.eq_ignore_ascii_case("ClusterName") {
                    self.cluster_name = value.trim_matches('"').to_lowercase();
                } else if key.eq_ignore_ascii_case("SlurmUser") {
                    self.slurm_user = value.trim_matches('"').into();
                } else if key.eq_ignore_ascii_case("PrivateData") {
                    // A value in quotes can have spaces.
                    self.private_data = format!("{value}{}", quoted_rest(value, rest));
                }
            }
        }
        Ok(())
    }
}

fn quoted_rest(value: &str, rest: &[&str]) -> String {
    let is_open = value.starts_with('"') && value.matches('"').count() == 1;
    if is_open { rest.concat().split('"').next().unwrap_or_default().into() } else { String::new() }
}

/// Without comments, and with each line that ends in a backslash joined to the next.
fn lines(text: &str) -> Vec<String> {
    let bare = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim_end());
    let joined = bare.collect::<Vec<_>>().join("\n").replace("\\\n", "");
    joined.lines().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hides(text: &[u8]) -> bool {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("more")).unwrap();
        fs::write(folder.path().join("more/c1.conf"), "Include more/next.conf").unwrap();
        fs::write(folder.path().join("more/next.conf"), "PrivateData=jobs").unwrap();
        fs::write(folder.path().join("slurm.conf"), text).unwrap();
        hides_jobs(&folder.path().join("slurm.conf"))
    }

    #[test]
    fn each_spelling_that_slurm_takes_hides_jobs() {
        for text in [
            &b"PrivateData=jobs"[..],
            b"# Ge\xe4ndert\r\n privatedata = usage,Job # why\r\n",
            b"KillWait=2 PrivateData=\"usage, jobs\" Waittime=0",
            b"PrivateData=usage,\\ # more\njobs",
            b"PrivateData=all",
            b"PrivateData=usage\nPrivateData=jobs",
            b"ClusterName=C1\ninclude more/%c.conf",
        ] {
            assert!(hides(text), "{}", text.escape_ascii());
        }
    }

    #[test]
    fn other_settings_do_not() {
        for text in [
            &b""[..],
            b"#PrivateData=jobs",
            b"PrivateData=usage,users MaxJobCount=9",
            b"PrivateData=\"usage, users\" MaxJobCount=9",
            b"Include more/c1.conf\nPrivateData=usage",
        ] {
            assert!(!hides(text), "{}", text.escape_ascii());
        }
    }

    #[test]
    fn a_file_that_cannot_be_read_may_hide_them() {
        assert!(hides(b"Include absent.conf"));
        assert!(hides(b"Include slurm.conf"));
    }
}
