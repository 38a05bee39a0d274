//! What is running on a node now: `live/NODE.json`, or `live/NODE.UID.json` for each user where records are
//! private. So a reader of the present need not search the records of the past.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Record;
use crate::stored::Stored;

pub const FOLDER: &str = "live";
/// How often a node renews its file.
pub const PERIOD: Duration = Duration::from_secs(30);
/// A node has missed two turns by then, and NFS may have hidden a third.
pub const SILENCE: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Live {
    pub schema: u32,
    pub node: String,
    pub time: Timestamp,
    /// Without their GPUs' timelines and days. A node removes a file that would have none.
    pub jobs: Vec<Record>,
}

impl Live {
    pub fn name(&self, only_reader: Option<u32>) -> String {
        let user = only_reader.map(|uid| format!(".{uid}")).unwrap_or_default();
        format!("{}{user}.json", self.node)
    }
}

impl Stored for Live {
    fn schema(&self) -> u32 {
        self.schema
    }
}

/// Whether a record of `time` still tells of `now`. One from the future shows a wrong clock.
pub fn is_fresh(time: Timestamp, now: Timestamp) -> bool {
    (-PERIOD.as_secs_f64()..SILENCE.as_secs_f64()).contains(&now.duration_since(time).as_secs_f64())
}
