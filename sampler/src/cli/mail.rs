//! `gpu-sampler-mail`, for Slurm's `MailProg`. The mail goes out whatever fails here.

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use gpu_sampler_os::{settings_file, syslog};

use crate::site::Site;
use crate::slurm::commands;

/// Slurm ends a mail program after 120 s.
const WAIT: Duration = Duration::from_secs(45);

pub fn main() -> ExitCode {
    let mut variables = settings_file::environment();
    settings_file::fill_in(&mut variables, settings_file::read().0);
    let program = Site::of(&variables).setting("MAIL_PROGRAM", |text| Ok(text.to_owned()));
    let program = program.ok().flatten().unwrap_or_default();
    let mut arguments: Vec<OsString> = env::args_os().skip(1).map(on_one_line).collect();
    let subject = arguments.get(1).map(|it| it.to_string_lossy().into_owned()).unwrap_or_default();
    // The address is the user's to choose, and must not pass for an option.
    if arguments.len() == 3 && arguments[2].as_encoded_bytes().starts_with(b"-") {
        arguments.insert(2, "--".into());
    }
    let body = ended_job(&subject).and_then(summary).unwrap_or_default();
    let sent = Command::new(&program).args(arguments).stdin(Stdio::piped()).spawn().and_then(
        |mut child| {
            child
                .stdin
                .take()
                .into_iter()
                .for_each(|mut input| _ = input.write_all(body.as_bytes()));
            child.wait()
        },
    );
    match sent {
        Ok(status) => status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)),
        Err(error) => {
            let line =
                format!("cannot send mail with {program:?}: {error}. Set GPU_SAMPLER_MAIL_PROGRAM");
            syslog::send(libc::LOG_ERR, &line);
            super::complain(line);
            ExitCode::FAILURE
        }
    }
}

/// A job's name is in the subject, and must not begin a header of its own.
fn on_one_line(word: OsString) -> OsString {
    let plain = |byte: u8| if byte.is_ascii_control() { b' ' } else { byte };
    OsString::from_vec(word.into_vec().into_iter().map(plain).collect())
}

/// What `job` calls the job or array, if the mail is about its end.
fn ended_job(subject: &str) -> Option<String> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    variable("SLURM_JOB_MAIL_TYPE").filter(|kind| ["Ended", "Failed"].contains(&kind.as_str()))?;
    match (variable("SLURM_ARRAY_JOB_ID"), variable("SLURM_ARRAY_TASK_ID")) {
        (Some(array), _) if subject.starts_with("Slurm Array Summary") => Some(array),
        (Some(array), Some(task)) => Some(format!("{array}_{task}")),
        _ => variable("SLURM_JOB_ID"),
    }
}

fn summary(id: String) -> Option<String> {
    // We may read everybody's records, and an earlier job with this id may be another's.
    let owner = format!("--owner={}", env::var("SLURM_JOB_UID").ok()?);
    let show = |options: &[&str]| {
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("gpu-sampler")
            .arg("job")
            .args(options)
            .args([&owner, "--", &id])
            .env("NO_COLOR", "1");
        commands::output("job", &mut command, WAIT).ok()
    };
    // Some other part of the job may go on for long.
    let began = std::time::Instant::now();
    show(&["--wait"]).or_else(|| (began.elapsed() >= WAIT).then(|| show(&[]))?)
}
