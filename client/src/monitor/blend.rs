//! Joins samples, so that SM use covers an interval that is longer than the driver's memory.

use crate::Gpu;

/// Extends the window of `later` back over that of `earlier`, the same GPU one sample before.
pub fn blend(earlier: &Gpu, later: &mut Gpu) {
    let (Some(listed), Some(processes)) = (&earlier.processes, &mut later.processes) else {
        return;
    };
    let [old, new] = [earlier.window_milliseconds, later.window_milliseconds].map(f64::from);
    for process in processes {
        let was = listed.binary_search_by_key(&process.pid, |process| process.pid).ok();
        let was = was.and_then(|at| listed.get(at)).map_or(Some(0), |process| process.sm_percent);
        let mean = |(was, is): (u8, u8)| (f64::from(was) * old + f64::from(is) * new) / (old + new);
        process.sm_percent = was.zip(process.sm_percent).map(|pair| mean(pair).round() as u8);
    }
    later.window_milliseconds =
        later.window_milliseconds.saturating_add(earlier.window_milliseconds);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Process;

    fn sample(window_milliseconds: u32, uses: &[(u32, Option<u8>)]) -> Gpu {
        let process = |&(pid, sm_percent): &(u32, Option<u8>)| {
            let mut process = Process::default();
            (process.pid, process.sm_percent) = (pid, sm_percent);
            process
        };
        let mut gpu = Gpu::default();
        (gpu.window_milliseconds, gpu.processes) =
            (window_milliseconds, Some(uses.iter().map(process).collect()));
        gpu
    }

    #[test]
    fn sm_use_is_weighted_by_time_and_unknown_stays_unknown() {
        let earlier = sample(22_500, &[(1, Some(100)), (2, None), (4, Some(50))]);
        let mut later = sample(7_500, &[(1, Some(0)), (2, Some(10)), (3, Some(40))]);
        blend(&earlier, &mut later);
        assert_eq!(later, sample(30_000, &[(1, Some(75)), (2, None), (3, Some(10))]));
    }
}
