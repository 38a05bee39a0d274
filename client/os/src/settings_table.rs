//! Every setting. The parsers take their names and defaults from here, and so do `--help` and the manual.

/// Before each name, in the environment and in the settings file.
pub const PREFIX: &str = "GPU_SAMPLER_";

/// One row of [`SETTINGS`].
pub struct Setting {
    /// Without the prefix.
    pub name: &'static str,
    /// Empty if it has none.
    pub default: &'static str,
    /// What it is for.
    pub meaning: &'static str,
    /// Whether the agent follows the settings file for it. Otherwise a job or step keeps the value that
    /// it began with, so that an edit cannot cost it its record.
    pub is_reloaded: bool,
}

const fn reloaded(name: &'static str, default: &'static str, meaning: &'static str) -> Setting {
    Setting { name, default, meaning, is_reloaded: true }
}

const fn fixed(name: &'static str, default: &'static str, meaning: &'static str) -> Setting {
    Setting { name, default, meaning, is_reloaded: false }
}

/// In the order of the manual.
pub const SETTINGS: &[Setting] = &[
    reloaded("LIBRARY", "", "the NVML library, in place of libnvidia-ml.so.1"),
    reloaded("SIMULATE", "", "a scenario, in place of a library"),
    reloaded("TIMEOUT", "10s", "the deadline for one sample"),
    reloaded("START_TIMEOUT", "60s", "the deadline for starting the driver"),
    reloaded("INTERVAL", "1s", "the time between readings"),
    reloaded("FALLBACK", "none", "procfs lists the GPUs if the driver cannot"),
    reloaded("SYSFS", "/sys", "where to look for the PCI bus and AMD's GPUs"),
    reloaded("DISABLE", "0", "1 switches sampling off"),
    fixed("BINARY", "", "the sampler program"),
    fixed("RUN_DIR", crate::run_dir::DEFAULT, "the folder of the off switch and of status"),
    fixed("REPORT_DIR", "", "the folder for the records of jobs and steps"),
    fixed("STATE_DIR", "/var/lib/gpu-sampler", "where records wait for that folder"),
    fixed("STEP_RECORDS", "", "1 or 0: whether each step leaves a record"),
    fixed("PRIVATE_RECORDS", "", "1 or 0: whether records are private"),
    fixed("KEEP_RECORDS", "", "after this long, sweep removes the files that the history holds"),
    fixed("PRICES", "", "a GPU-hour's price by type, such as H100=2.5,*=1"),
    fixed("CO2_GRAMS_PER_KWH", "", "for report: what the site's electricity emits"),
    fixed("ON_IDLE", "", "a program for sweep to run for an idle job"),
    fixed("IDLE_AFTER", "1h", "after how long a job is idle"),
    fixed("ON_END", "", "a program for sweep to run for each job that has ended"),
    fixed("ACTION_TIMEOUT", "60s", "the deadline for each run of those programs"),
    fixed("MAIL_PROGRAM", "/usr/bin/mail", "what gpu-sampler-mail sends its mail with"),
    fixed("DRAIN_ON", "none", "which sick GPUs drain the node"),
    fixed("RECORD_BYTES", "24", "for the proxy: the size of a process record"),
    fixed("FREQUENCIES_BYTES", "", "for AMD's proxy: the size of a list of clocks"),
];

/// The one with this full name.
pub fn find(name: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| name.strip_prefix(PREFIX) == Some(setting.name))
}

/// That of the one with this full name. Empty if it has none.
pub fn default(name: &str) -> &'static str {
    find(name).map_or("", |setting| setting.default)
}

/// Reads a value that is on or off.
pub fn switch(text: &str) -> Option<bool> {
    match &*text.to_lowercase() {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}
