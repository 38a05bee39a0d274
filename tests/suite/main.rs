//! Tests with real processes, pipes and libraries. Only the driver is simulated.

mod accounting;
mod agent;
mod command_line;
mod doctor;
mod fault_matrix;
mod field_reports;
mod forbearance;
mod health_check;
mod hostile_host;
mod layouts;
mod manual;
mod monitor;
mod policy;
mod preload;
mod procfs;
mod proxy;
mod record;
mod rogue;
mod run;
mod sampler;
mod status;
mod switch;
mod terminal;
mod watch;
