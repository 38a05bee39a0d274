//! Reads the report folder and adds its records up. It touches neither an agent nor a driver.
//!
//! It has no stable API: programs read the JSON of `gpu-sampler job` and `gpu-sampler report`.
#![allow(missing_docs)]

pub mod find;
pub mod merge;
pub mod rows;
mod steps;
