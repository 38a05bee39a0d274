//! Times as people type them.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const UNCLEAR: &str = "write `min` for minutes, or `months`";

/// A length of time counts back from now. A date or time without an offset is local.
pub fn parse(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    let local =
        |time: DateTime| time.to_zoned(TimeZone::system()).ok().map(|time| time.timestamp());
    let midnight = |days_ago: i64| {
        let day = jiff::Zoned::now().date().checked_sub(jiff::Span::new().days(days_ago)).ok()?;
        local(day.into())
    };
    let time = match text.to_lowercase().as_str() {
        "now" => Some(Timestamp::now()),
        "today" => midnight(0),
        "yesterday" => midnight(1),
        lower if has_unclear_unit(lower) => return Err(UNCLEAR),
        lower => match humantime::parse_duration(lower.trim_end_matches(" ago")) {
            Ok(length) => Timestamp::now().checked_sub(length).ok(),
            Err(_) => text.parse().ok().or_else(|| local(text.parse().ok()?)),
        },
    };
    time.ok_or("write a length of time such as 7d, a date such as 2026-12-01, or 2026-12-01T08:00")
}

/// For how long something is kept, which may be months.
pub fn long_length(text: &str) -> Result<Duration, String> {
    if has_unclear_unit(&text.to_lowercase()) { Err(UNCLEAR.into()) } else { length(text) }
}

/// It needs a unit, since a job must not be cancelled after 60 seconds that were meant as minutes.
pub fn length(text: &str) -> Result<Duration, String> {
    let length = humantime::parse_duration(text.trim().to_lowercase().as_str()).ok();
    length
        .filter(|_| text.contains(char::is_alphabetic))
        .ok_or(format!("{text:?} is no length of time such as 30min, 2h or 90d"))
}

/// To some a bare `m` means minutes, and to others months. Only hours before it or seconds after it tell.
fn has_unclear_unit(text: &str) -> bool {
    let units: Vec<&str> =
        text.split(|it: char| !it.is_alphabetic()).filter(|it| !it.is_empty()).collect();
    let starts =
        |place: usize, letter: char| units.get(place).is_some_and(|unit| unit.starts_with(letter));
    (0..units.len())
        .any(|at| units[at] == "m" && !starts(at.wrapping_sub(1), 'h') && !starts(at + 1, 's'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_count_back_and_what_is_unclear_is_refused() {
        let days_ago = |text| {
            parse(text).map(|time| (Timestamp::now().duration_since(time).as_hours() + 1) / 24)
        };
        assert_eq!(["7d", " 1 week ago", "7 Days", "168h", "6d23h60m"].map(days_ago), [Ok(7); 5]);
        assert_eq!(parse("2026-12-01T01:00+01:00").unwrap().as_second(), 1_796_083_200);
        assert_eq!(parse("2026-12-01"), parse("2026-12-01 00:00"));
        assert!(
            ["7", "1m", "1M", "1y6M", "1y6m3h", "01/12/2026", "2026-13-01", "-7d", ""]
                .iter()
                .all(|text| parse(text).is_err())
        );
    }
}
