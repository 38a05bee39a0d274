//! The manual's tables of flags, settings and figures follow from the code. `UPDATE_MANUAL=1` writes them.

use std::{env, fs, iter};

use gpu_sampler_os::settings_table::{SETTINGS, Setting};
use gpu_sampler_protocol::figures::FIGURES;
use gpu_sampler_tests::manual::root;

/// Each flag once, with the commands in which it means the same.
fn flags() -> String {
    let program = gpu_sampler::definition();
    let commands =
        iter::once(&program).chain(program.get_subcommands().filter(|it| !it.is_hide_set()));
    let mut rows: Vec<(String, String, Vec<String>)> = Vec::new();
    for command in commands {
        for flag in command.get_arguments().filter(|it| !it.is_hide_set()) {
            let Some(long) = flag.get_long() else { continue };
            let value = flag.get_value_names().filter(|_| flag.get_action().takes_values());
            let name =
                format!("--{long}{}", value.map(|it| format!(" {}", it[0])).unwrap_or_default());
            let mut help = flag.get_help().unwrap().to_string();
            let values = flag.get_possible_values();
            if value.is_some() && values.len() > 1 {
                let values: Vec<_> = values.iter().map(|it| it.get_name()).collect();
                help += &format!(": {}", values.join(", "));
            }
            let user = match command.get_name() {
                _ if flag.is_global_set() => "any".into(),
                "gpu-sampler" => "`--once`".into(),
                name => format!("`{name}`"),
            };
            match rows.iter_mut().find(|row| (&row.0, &row.1) == (&name, &help)) {
                Some(row) => row.2.push(user),
                None => rows.push((name, help, vec![user])),
            }
        }
    }
    let row = |(name, help, users): &(_, _, Vec<_>)| {
        format!("| `{name}` | {} | {help} |\n", users.join(", "))
    };
    format!("| Flag | For | Meaning |\n|---|---|---|\n{}", rows.iter().map(row).collect::<String>())
}

fn settings() -> String {
    let row = |Setting { name, default, meaning, is_reloaded }: &Setting| {
        format!(
            "| `{name}` | {meaning} | {default} | {} |\n",
            if *is_reloaded { "yes" } else { "no" }
        )
    };
    let rows: String = SETTINGS.iter().map(row).collect();
    format!("| `GPU_SAMPLER_…` | Meaning | Default | Reloaded |\n|---|---|---|---|\n{rows}")
}

fn figures() -> String {
    let rows: String =
        FIGURES.iter().map(|it| format!("| `{}` | {} |\n", it.key, it.help)).collect();
    format!("| Key | Meaning |\n|---|---|\n{rows}")
}

#[test]
fn they_are_up_to_date() {
    for (page, name, table) in [
        ("command-line", "flags", flags()),
        ("command-line", "settings", settings()),
        ("json", "figures", figures()),
    ] {
        let (path, start) = (root().join(format!("docs/{page}.md")), format!("<!-- {name} -->\n"));
        let text = fs::read_to_string(&path).unwrap();
        let (before, rest) = text.split_once(&start).unwrap();
        let wanted =
            format!("{before}{start}\n{table}\n{}", &rest[rest.find("<!-- end -->").unwrap()..]);
        if env::var_os("UPDATE_MANUAL").is_some() {
            fs::write(&path, &wanted).unwrap();
        }
        assert!(
            fs::read_to_string(path).unwrap() == wanted,
            "run with UPDATE_MANUAL=1 for the {name}"
        );
    }
}

#[test]
fn the_help_names_every_setting() {
    let help = gpu_sampler::definition().render_long_help().to_string();
    assert!(SETTINGS.iter().all(|setting| help.contains(setting.name)), "{help}");
}
