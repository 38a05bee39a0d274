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
    let whole = file.get(..usize::from(u16::from_le_bytes([low, high])));
    let at = |offset: usize| Some(u64::from_le_bytes(*whole?.get(offset..)?.first_chunk()?));
    let counter = match (major, minor) {
        (1, 1..=4 | 7 | 8) => at(24),
        (1, 5) => at(88),
        (1, 6) => at(16),
        (1, 9) => whole.and_then(tagged_counter),
        _ => return Energy::Unknown,
    };
    let Some(counter) = counter else { return Energy::Junk };
    // The kernel fills what the firmware lacks with ones. The unit is 2^-16 J.
    match counter {
        0 | u64::MAX => Energy::Unknown,
        units => match ((u128::from(units) * 1000) >> 16) as u64 {
            millijoules @ ..=limits::ENERGY_MILLIJOULES => Energy::Millijoules(millijoules),
            _ => Energy::Junk,
        },
    }
}

/// From version 1.9, the header is followed by a count, and then by that many tags, each with its values
/// and no padding. The counter is 0 if there is none, and `None` if the file makes no sense.
fn tagged_counter(file: &[u8]) -> Option<u64> {
    const ENERGY_ID: u64 = 7;
    let (count, mut rest) = file.get(4..)?.split_first_chunk()?;
    for _ in 0..u32::from_le_bytes(*count) {
        let (tag, values) = rest.split_first_chunk()?;
        let tag = u64::from_le_bytes(*tag);
        let (kind, id, instances) = ((tag >> 20) & 0xf, (tag >> 10) & 0x3ff, tag & 0x3ff);
        // The kinds come in pairs, unsigned and signed.
        let bytes_each = *[1, 2, 4, 8].get(kind as usize / 2)?;
        let (values, after) = values.split_at_checked(bytes_each * instances as usize)?;
        if id == ENERGY_ID {
            return values.try_into().ok().filter(|_| instances == 1).map(u64::from_le_bytes);
        }
        rest = after;
    }
    Some(0)
}
