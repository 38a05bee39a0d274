//! Where figures come from: one module for each source. Vendor code is called only from here.

pub mod activity;
pub mod attribution;
pub mod nvml;
pub mod procfs;
