//! The scenarios that need no file.

macro_rules! scenarios {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../scenarios/", $name, ".toml")))),*]
    };
}

const SCENARIOS: &[(&str, &str)] = scenarios! {
    "healthy" "idle" "mig" "mps" "440.33.01" "535.54.03" "535.86.10" "future"
    "segfault" "hang" "crash-in-init" "flaky" "bad-gpu" "lost-gpu" "sick" "amd" "mixed"
    "no-driver" "version-mismatch" "no-gpus"
};

/// The name and one-line description of each built-in scenario.
pub fn builtins() -> impl Iterator<Item = (&'static str, &'static str)> {
    SCENARIOS.iter().map(|(name, text)| {
        (*name, text.lines().next().unwrap_or_default().trim_start_matches("# "))
    })
}

pub fn text(name: &str) -> Option<&'static str> {
    SCENARIOS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, text)| *text)
}
