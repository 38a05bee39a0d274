//! What the driver has said of one figure of health.

use gpu_sampler_protocol::figures;

use super::failure::{Failure, Queried};

/// A figure's key, and what the driver said of it. `None` is no failure, and no value either.
pub type Answer = (&'static str, Queried<Option<u64>>);

pub fn answer(key: &'static str, call: &'static str, outcome: Queried<impl Into<u64>>) -> Answer {
    (key, outcome.and_then(|value| bounded(key, call, value.into())).map(Some))
}

pub fn bounded(key: &str, call: &'static str, value: u64) -> Queried<u64> {
    let is_plausible = figures::named(key).is_some_and(|figure| value <= figure.most);
    if is_plausible { Ok(value) } else { Err(Failure::nonsense(call, "an impossible value")) }
}
