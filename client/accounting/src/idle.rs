//! Idle time. SM use is a mean over a second, which blurs where a rest begins and ends. So in the
//! second next to a rest, what the job falls short of its pace nearby is counted as part of that rest.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// A second, less what samples can be early.
const EDGE_SECONDS: f64 = 0.95;
const MOST_RECENT: usize = 64;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Idle {
    pub seconds: f64,
    /// The length and SM use of the latest samples of this burst of work, over two edges' time.
    recent: VecDeque<(f64, u32)>,
    /// Whether `recent` begins where a rest ended.
    follows_rest: bool,
}

impl Idle {
    /// `None` is for time in which SM use is unknown.
    pub fn add(&mut self, sm_percent: Option<u32>, seconds: f64) {
        match sm_percent {
            None => (self.recent, self.follows_rest) = Default::default(),
            Some(0) => {
                let edges = if self.follows_rest { f64::INFINITY } else { EDGE_SECONDS };
                self.seconds += seconds + self.shortfall(self.recent.iter().rev(), edges);
                (self.recent, self.follows_rest) = (VecDeque::new(), true);
            }
            Some(percent) => {
                self.recent.push_back((seconds, percent));
                while self.recent.iter().skip(1).map(|it| it.0).sum::<f64>() >= 2.0 * EDGE_SECONDS
                    || self.recent.len() > MOST_RECENT
                {
                    if std::mem::take(&mut self.follows_rest) {
                        self.seconds += self.shortfall(self.recent.iter(), EDGE_SECONDS);
                    }
                    self.recent.pop_front();
                }
            }
        }
    }

    /// Over the first `seconds` of these samples.
    fn shortfall<'a>(
        &self,
        samples: impl Iterator<Item = &'a (f64, u32)>,
        mut seconds: f64,
    ) -> f64 {
        let pace = self.recent.iter().map(|it| it.1).max().unwrap_or(1);
        let mut shortfall = 0.0;
        for &(length, percent) in samples {
            if seconds <= 0.0 {
                break;
            }
            shortfall += length.min(1.0) * (1.0 - f64::from(percent) / f64::from(pace));
            seconds -= length;
        }
        shortfall
    }
}
