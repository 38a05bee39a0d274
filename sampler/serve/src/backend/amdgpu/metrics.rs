//! The energy counter in the binary file `gpu_metrics`, whose layout changes with each version.

use gpu_sampler_protocol::limits;

/// What a file holds.
#[derive(Debug, PartialEq)]
pub enum Energy {
    /// Since the driver was loaded.
    Millijoules(u64),
    /// Its version is not known here, or the GPU does not count.
    Unknown,
    /// It is cut short, or its counter cannot be true.
    Junk,
}

/// The file begins with its size in two bytes, and its major and minor version.
pub fn energy(file: &[u8]) -> Energy {
    let Some(&[low, high, major, minor]) = file.first_chunk() else { return Energy::Junk };
    let offset = match (major, minor) {
        (1, 1..=4 | 7 | 8) => 24,
        (1, 5) => 88,
        (1, 6) => 16,
        _ => return Energy::Unknown,
    };
    let whole = file.get(..usize::from(u16::from_le_bytes([low, high])));
    let Some(counter) = whole.and_then(|whole| whole.get(offset..)?.first_chunk()) else {
        return Energy::Junk;
    };
    // The kernel fills what the firmware lacks with ones. The unit is 2^-16 J.
    match u64::from_le_bytes(*counter) {
        0 | u64::MAX => Energy::Unknown,
        units => match ((u128::from(units) * 1000) >> 16) as u64 {
            millijoules @ ..=limits::ENERGY_MILLIJOULES => Energy::Millijoules(millijoules),
            _ => Energy::Junk,
        },
    }
}
