//! A length of time as Slurm's commands print it.

use std::time::Duration;

/// From a text such as `0:07` or `3-01:00:07`. It is `INVALID` while the controller's clock is ahead.
pub fn slurm_length(text: &str) -> Option<Duration> {
    let mut seconds = 0;
    for (part, unit) in
        text.rsplit(['-', ':']).zip([1, 60, 3600, 86_400]).filter(|_| text != "INVALID")
    {
        seconds += part.parse::<u64>().ok()? * unit;
    }
    Some(Duration::from_secs(seconds))
}
