//! The one rule by which a part is never given for the whole.

/// What the two ends of a span can lose with every figure still within its bound.
const SLACK_SECONDS: f64 = 0.3;

/// How much of a span of time a figure was measured in, and so what may be said of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// Less than half. Not even an efficiency is given.
    Sliver,
    /// A mean is given. A total is unknown, and only its measured part is given.
    Part,
    /// At least 99%, so totals are given too.
    NearlyAll,
    /// A peak is the peak, and what was not seen did not happen.
    All,
}

impl Extent {
    /// For a figure that is known for `measured` seconds of the `span`.
    pub fn of(measured: f64, span: f64) -> Self {
        if measured <= 0.0 || measured < 0.5 * span {
            Self::Sliver
        } else if measured >= span - SLACK_SECONDS {
            Self::All
        } else if measured >= 0.99 * span {
            Self::NearlyAll
        } else {
            Self::Part
        }
    }

    /// `total`, if enough of the span is in it.
    pub fn total<T>(self, total: Option<T>) -> Option<T> {
        total.filter(|_| self >= Self::NearlyAll)
    }

    /// `mean`, if enough of the span is in it.
    pub fn mean<T>(self, mean: Option<T>) -> Option<T> {
        mean.filter(|_| self >= Self::Part)
    }
}

#[cfg(test)]
mod tests {
    use super::Extent::{self, *};

    #[test]
    fn the_slack_at_the_ends_never_makes_nothing_whole() {
        let cases = [(0.0, 0.1), (0.8, 1.0), (49.0, 100.0), (98.0, 100.0), (99.0, 100.0)];
        let extents = cases.map(|(measured, span)| Extent::of(measured, span));
        assert_eq!(extents, [Sliver, All, Sliver, Part, NearlyAll]);
    }
}
