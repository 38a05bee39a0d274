//! The rule by which jobs share a GPU's energy, for jobs that no monitor accounts for.

use gpu_sampler_client::shares;

use crate::boundary::{Code, Failure, guard};
use crate::pointers::{list, write_list};

/// One job's hold on a GPU or on one of its slices. This struct never grows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Hold {
    /// When it begins, in seconds on any clock.
    from_seconds: f64,
    /// When it ends.
    until_seconds: f64,
    /// Above 0, and 1 for the whole GPU.
    size: f64,
    /// The job's use of what it holds, or -1 if that is unknown.
    sm_percent: i64,
}

/// For each of `count` holds on one GPU, writes to `parts` its part of the energy that the GPU drew
/// during its own time, from 0 to 1. A monitor does this by itself for its own jobs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_energy_parts(
    holds: *const Hold,
    count: usize,
    parts: *mut f64,
) -> Code {
    guard(|| {
        // SAFETY: the caller has `count` holds at `holds`.
        let holds = unsafe { list("holds", holds, count) }?;
        let holds: Vec<_> = holds.iter().map(checked).collect::<Result<_, _>>()?;
        // SAFETY: the caller has room for `count` numbers at `parts`.
        unsafe { write_list("parts", parts, &shares::parts(&holds)) }
    })
}

fn checked(hold: &Hold) -> Result<shares::Hold, Failure> {
    let Hold { from_seconds, until_seconds, size, sm_percent } = *hold;
    let has_length = (0.0..f64::INFINITY).contains(&(until_seconds - from_seconds));
    if !has_length
        || !(f64::MIN_POSITIVE..=1.0).contains(&size)
        || !(-1..=100).contains(&sm_percent)
    {
        let why =
            "a hold needs from <= until, a size above 0 and at most 1, and an SM use of -1 to 100";
        return Err(Failure::argument(why));
    }
    Ok(shares::Hold {
        time: from_seconds..until_seconds,
        size,
        sm_percent: sm_percent.try_into().ok(),
    })
}
