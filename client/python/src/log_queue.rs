//! The client's log waits here until Python comes for it.

use crossbeam_channel::{Receiver, Sender};
use gpu_sampler_os::fork::PerProcess;
use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::prelude::*;

/// A monitor logs at most ten lines an hour.
const MOST_LINES: usize = 1024;

/// A level of `logging`, and a line.
type Line = (u8, String);

struct Queue;

fn channel() -> &'static (Sender<Line>, Receiver<Line>) {
    static CHANNEL: PerProcess<(Sender<Line>, Receiver<Line>)> = PerProcess::new();
    CHANNEL.get(|| crossbeam_channel::bounded(MOST_LINES))
}

pub fn install() {
    if log::set_logger(&Queue).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

#[pyfunction]
pub fn take_log() -> Vec<Line> {
    channel().1.try_iter().collect()
}

impl Log for Queue {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let level = match record.level() {
            Level::Error => 40,
            Level::Warn => 30,
            _ => 20,
        };
        let _ = channel().0.try_send((level, record.args().to_string()));
    }

    fn flush(&self) {}
}
