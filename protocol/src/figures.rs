//! The figures of a GPU that travel as extras. A row of `gpu_figures` makes a field of [`Gpu`], and
//! gives it its place on the wire, its bound, its JSON key, its metric and its line in the manual.

use crate::Gpu;

/// Calls `$with!` with every row: `number key: type, Unit, largest value, help;`. A number is never
/// used again, and those below 16 are [other extras](crate::extras).
macro_rules! gpu_figures {
    ($with:ident) => {
        $with! {
            16 vendor: Vendor, Vendor, u64::MAX, "Who makes it: `nvidia` or `amd`.";
            17 temperature_celsius: u8, Celsius, 150, "The temperature of its die.";
            18 power_limit_milliwatts: u32, Milliwatts, 10_000_000, "The power limit that is in force.";
            19 sm_clock_mhz: u32, Megahertz, 20_000, "The clock of its SMs.";
            20 memory_clock_mhz: u32, Megahertz, 50_000, "The clock of its memory.";
            21 memory_bandwidth_percent: u8, Percent, 100, "The share of the last second or less in which its memory was read or written.";
            22 throttle_reasons: ThrottleReasons, Reasons, u32::MAX as u64, "What is holding its clocks down.";
            23 ecc_corrected_errors: u64, Count, 1 << 53, "Memory errors that were corrected, since the driver was loaded or the GPU was reset.";
            24 ecc_uncorrected_errors: u64, Count, 1 << 53, "Memory errors that could not be corrected, in the same time.";
            25 remap_pending: bool, Flag, 1, "Whether a bad row of its memory will be replaced at the next reset.";
            26 remap_failed: bool, Flag, 1, "Whether a bad row could ever not be replaced.";
            27 last_xid: u32, Code, 9999, "The driver's last Xid error since this sampler started. Of a burst, it is the first that a program cannot cause.";
            28 xid_errors: u64, Count, 1 << 53, "Xid errors since this sampler started. A burst of one kind counts once.";
            29 sm_active_percent: u8, Percent, 100, "The share of its SMs that were busy since the sample before.";
            30 tensor_active_percent: u8, Percent, 100, "The share of that time in which its SMs did tensor operations.";
            31 board_index: u32, Code, 63, "For one of several GPUs on a board: the index of the one that has the power and energy of them all.";
            32 needs_reset: bool, Flag, 1, "Whether the driver asks for it to be reset, or for the node to be rebooted.";
        }
    };
}
pub(crate) use gpu_figures;

/// The Xids that NVIDIA's catalogue puts down to the user's own program, or to cleaning up after one.
pub const PROGRAMS_XIDS: [u32; 5] = [13, 31, 43, 45, 68];

/// One row of the table.
pub struct Figure {
    /// On the wire.
    pub number: u16,
    /// The name of its field, and its JSON key.
    pub key: &'static str,
    /// What its value is.
    pub unit: Unit,
    /// A larger value is taken for garbage.
    pub most: u64,
    /// One or two sentences.
    pub help: &'static str,
    /// Reads it as a number.
    pub get: fn(&Gpu) -> Option<u64>,
    /// Sets it from a number that is within its bound.
    pub set: fn(&mut Gpu, Option<u64>),
}

/// What the number of a [`Figure`] means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Unit {
    Celsius,
    Milliwatts,
    Megahertz,
    Percent,
    /// It only rises, until the driver or the sampler starts again.
    Count,
    /// 0 or 1.
    Flag,
    Code,
    Reasons,
    Vendor,
}

macro_rules! table {
    ($($number:literal $key:ident: $type:ty, $unit:ident, $most:expr, $help:literal;)*) => {
        /// Every row.
        pub const FIGURES: &[Figure] = &[$(Figure {
            number: $number,
            key: stringify!($key),
            unit: Unit::$unit,
            most: $most,
            help: $help,
            get: |gpu| gpu.$key.map(u64::from),
            set: |gpu, value| gpu.$key = value.and_then(FromNumber::from_number),
        }),*];
    };
}
gpu_figures!(table);

/// The row with this key.
pub fn named(key: &str) -> Option<&'static Figure> {
    FIGURES.iter().find(|figure| figure.key == key)
}

/// Who makes a GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Vendor {
    /// NVIDIA.
    Nvidia,
    /// AMD.
    Amd,
}

impl Vendor {
    /// The name used in JSON and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia",
            Self::Amd => "amd",
        }
    }
}

/// What is holding a GPU's clocks down. Being idle, and clocks that somebody has set, are not among these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ThrottleReasons(u32);

impl ThrottleReasons {
    /// The name of each bit, lowest first.
    pub const NAMES: [&str; 5] =
        ["sw_power_cap", "sw_thermal", "hw_thermal", "hw_slowdown", "hw_power_brake"];

    /// With a bit for each of [`Self::NAMES`]. Others are a newer sampler's, and have no name here.
    pub fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// Whether the GPU runs freely.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether the reason with this name holds.
    pub fn has(self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// The names of those that hold.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        (0..)
            .zip(Self::NAMES)
            .filter(move |(bit, _)| self.0 & (1 << bit) != 0)
            .map(|(_, name)| name)
    }
}

impl From<Vendor> for u64 {
    fn from(vendor: Vendor) -> Self {
        vendor as Self
    }
}

impl From<ThrottleReasons> for u64 {
    fn from(reasons: ThrottleReasons) -> Self {
        reasons.0.into()
    }
}

trait FromNumber: Sized {
    fn from_number(number: u64) -> Option<Self>;
}

macro_rules! from_number {
    ($($type:ty: |$number:ident| $value:expr;)*) => {$(
        impl FromNumber for $type {
            fn from_number($number: u64) -> Option<Self> {
                $value
            }
        }
    )*};
}

from_number! {
    u8: |number| number.try_into().ok();
    u32: |number| number.try_into().ok();
    u64: |number| Some(number);
    bool: |number| Some(number == 1);
    ThrottleReasons: |number| number.try_into().ok().map(ThrottleReasons);
    Vendor: |number| [Vendor::Nvidia, Vendor::Amd].into_iter().find(|it| u64::from(*it) == number);
}
