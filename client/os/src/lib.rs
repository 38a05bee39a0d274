//! What the parts of gpu-sampler need of the operating system: where the program, the run
//! folder and the settings are, and how to wait and start a thread inside another's process.
//!
//! It has no stable API: programs use `gpu-sampler-client`.
#![cfg_attr(
    not(test),
    deny(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)
)]

pub mod budget;
pub mod daemon;
pub mod device_files;
pub mod fork;
pub mod loader;
pub mod locate;
pub mod procfs;
pub mod run_dir;
pub mod settings_file;
pub mod settings_table;
pub mod sys;
pub mod syslog;
pub mod whole_file;
