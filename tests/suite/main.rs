//! Tests with real processes, pipes and libraries. Only the driver is simulated.

mod accounting;
mod command_line;
mod fault_matrix;
mod field_reports;
mod hostile_host;
mod layouts;
mod monitor;
mod policy;
mod procfs;
mod proxy;
mod rogue;
mod run;
mod sampler;
mod terminal;
mod watch;
