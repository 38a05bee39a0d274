//! Writes the manual pages and shell completions under the folder given, for `make install`.
//! It is an example so that the generators add no weight to the program.

use std::{env, fs, io, path::PathBuf};

use clap_complete::Shell;

fn main() -> io::Result<()> {
    let share = env::args_os().nth(1).ok_or_else(|| io::Error::other("usage: share FOLDER"))?;
    let folder = |name| {
        let folder = PathBuf::from(&share).join(name);
        fs::create_dir_all(&folder).map(|()| folder)
    };
    clap_mangen::generate_to(gpu_sampler::definition(), folder("man/man1")?)?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "gpu-sampler"),
        (Shell::Zsh, "zsh/site-functions", "_gpu-sampler"),
        (Shell::Fish, "fish/vendor_completions.d", "gpu-sampler.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut gpu_sampler::definition(), "gpu-sampler", &mut script);
        let mut script = String::from_utf8_lossy(&script).into_owned();
        if shell == Shell::Bash {
            // clap_complete 4.6 spells our hyphen in two ways, so no subcommand would complete.
            script = script.replace("gpu__subcmd__sampler", "gpu__sampler");
        }
        fs::write(folder(place)?.join(name), script)?;
    }
    Ok(())
}
