//! Caps on sizes, and bounds outside which a value is taken for garbage.

/// Bytes in one frame's body.
pub const FRAME_BYTES: usize = 8 << 20;
/// Bytes in the body of one request to an agent.
pub const REQUEST_BYTES: usize = 256 << 10;
/// Settings in one such request.
pub const VARIABLES: usize = 64;
/// Drivers of one node.
pub const DRIVERS: usize = 2;
/// GPUs in one sample.
pub const GPUS: usize = 64;
/// MIG slices of one GPU.
pub const SLICES: usize = 64;
/// Processes on one GPU, its slices included.
pub const PROCESSES: usize = 4096;
/// Extra figures in one sample.
pub const EXTRAS: usize = 4 * GPUS * PROCESSES;
/// Problems in one sample.
pub const PROBLEMS: usize = 1024;
/// Bytes in a UUID, name, version, address or call name.
pub const NAME_BYTES: usize = 512;
/// Bytes in a path, a message or captured output.
pub const TEXT_BYTES: usize = 4096;
/// Functions in a list of timings.
pub const TIMINGS: usize = 256;
/// Arguments of a relayed call.
pub const ARGUMENTS: usize = 4;
/// Buffers among those arguments.
pub const BUFFERS: usize = 2;
/// Bytes in one such buffer.
pub const BUFFER_BYTES: usize = 64 << 10;
/// Samplers of one node that have outlived SIGKILL. No other starts while there are so many.
pub const STUCK_SAMPLERS: usize = 8;

/// The largest pid that Linux hands out.
pub const PID: u32 = 1 << 22;
/// The largest device minor number on Linux.
pub const MINOR: u32 = (1 << 20) - 1;
/// The largest amount of memory: 16 TiB.
pub const MEMORY_BYTES: u64 = 1 << 44;
/// The largest power draw of one GPU: 10 kW.
pub const POWER_MILLIWATTS: u32 = 10_000_000;
/// The largest energy counter: the largest power draw for 28 years.
pub const ENERGY_MILLIJOULES: u64 = 1 << 53;
/// The longest time that a figure of use may cover. Each sample says how much its own do.
pub const WINDOW_MILLISECONDS: u32 = 12_000;
