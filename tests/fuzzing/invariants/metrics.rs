//! Whatever `gpu_metrics` holds, an energy comes only from a known version, and from inside the file.

use gpu_sampler_protocol::limits;
use gpu_sampler_serve::backend::amdgpu::metrics::{Energy, energy};

/// The input is the file.
pub fn check(file: &[u8]) -> usize {
    let Energy::Millijoules(millijoules) = energy(file) else { return 0 };
    assert!(file[2] == 1 && (1..=9).contains(&file[3]), "version {:?}", &file[2..4]);
    assert!(millijoules <= limits::ENERGY_MILLIJOULES);
    let stated = &file[..usize::from(u16::from_le_bytes([file[0], file[1]]))];
    let gives_it = |word: &[u8]| {
        let joules = u64::from_le_bytes(word.try_into().unwrap()) as f64 / 65536.0;
        (joules * 1000.0 - millijoules as f64).abs() <= 4.0
    };
    let mut fields = stated.windows(8).step_by(if file[3] == 9 { 1 } else { 8 });
    assert!(fields.any(gives_it), "no field holds {millijoules} mJ");
    1
}
