//! What the worker is doing, kept in memory that its keeper can still read after it has died.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use gpu_sampler_os::procfs::since_boot;
use gpu_sampler_protocol::message::Report;
use gpu_sampler_protocol::{GpuId, Source, Validate, limits, text};

/// Only plain integers, so that nothing the driver scribbles here can hurt a reader.
#[derive(Default)]
pub struct Activity {
    source: AtomicU8,
    driver_version: Note,
    call: Note,
    /// When a driver call last returned, in milliseconds since boot.
    last_return: AtomicU64,
    /// The index plus one, or 0 outside a GPU's query.
    gpu: AtomicU32,
    gpu_uuid: Note,
    gpu_count: AtomicU32,
    another_answered: AtomicU8,
    in_health_query: AtomicU8,
}

/// Clears the call when dropped.
pub struct Call<'a>(&'a Activity);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.call.set(None);
        self.0.last_return.store(since_boot().as_millis() as u64, Relaxed);
    }
}

impl Activity {
    #[must_use]
    pub fn calling(&self, name: &str) -> Call<'_> {
        self.call.set(Some(name));
        Call(self)
    }

    /// Whether a driver call has returned so `recently`.
    pub fn has_progressed(&self, recently: Duration) -> bool {
        let returned = Duration::from_millis(self.last_return.load(Relaxed));
        since_boot().checked_sub(returned).is_some_and(|age| age <= recently)
    }

    pub fn set_source(&self, source: Source) {
        self.source.store(source as u8, Relaxed);
    }

    pub fn source(&self) -> Source {
        Source::ALL.get(usize::from(self.source.load(Relaxed))).copied().unwrap_or_default()
    }

    pub fn set_driver_version(&self, version: Option<&str>) {
        self.driver_version.set(version);
    }

    pub fn begin_sample(&self, gpu_count: u32) {
        self.gpu_count.store(gpu_count, Relaxed);
        self.another_answered.store(0, Relaxed);
    }

    pub fn enter_gpu(&self, gpu: &GpuId) {
        self.gpu_uuid.set(gpu.uuid.as_deref());
        self.gpu.store(gpu.index + 1, Relaxed);
    }

    pub fn leave_gpu(&self, answered: bool) {
        self.gpu.store(0, Relaxed);
        self.another_answered.fetch_or(answered.into(), Relaxed);
    }

    /// Runs `queries`, whose crash or hang is to cost no other figure.
    pub fn about_health<T>(&self, queries: impl FnOnce() -> T) -> T {
        self.in_health_query.store(1, Relaxed);
        let outcome = queries();
        self.in_health_query.store(0, Relaxed);
        outcome
    }

    pub fn is_in_health_query(&self) -> bool {
        self.in_health_query.load(Relaxed) == 1
    }

    /// A report of everything but the ending and the output.
    pub fn read(&self) -> Report {
        let index = self.gpu.load(Relaxed).checked_sub(1);
        let gpu = index.map(|index| GpuId { index, uuid: self.gpu_uuid.get() });
        Report {
            source: self.source(),
            driver_version: self.driver_version.get(),
            call: self.call.get(),
            gpu: gpu.filter(|gpu| gpu.validate().is_ok()),
            gpu_count: self.gpu_count.load(Relaxed),
            another_answered: self.another_answered.load(Relaxed) == 1,
            ..Report::default()
        }
    }
}

/// A short text. The length is written last, so that a half-written one reads as none.
struct Note {
    length: AtomicU8,
    bytes: [AtomicU8; 96],
}

impl Default for Note {
    fn default() -> Self {
        Self { length: AtomicU8::new(0), bytes: std::array::from_fn(|_| AtomicU8::new(0)) }
    }
}

impl Note {
    fn set(&self, text: Option<&str>) {
        self.length.store(0, Release);
        let text = text.unwrap_or_default();
        self.bytes.iter().zip(text.bytes()).for_each(|(cell, byte)| cell.store(byte, Relaxed));
        self.length.store(text.len().min(self.bytes.len()) as u8, Release);
    }

    fn get(&self) -> Option<String> {
        let cells = self.bytes.iter().take(self.length.load(Acquire).into());
        let bytes: Vec<u8> = cells.map(|cell| cell.load(Relaxed)).collect();
        (!bytes.is_empty()).then(|| text::printable(&bytes, limits::NAME_BYTES))
    }
}
