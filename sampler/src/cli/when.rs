//! Times as people type them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// A length of time counts back from now. A date or time without an offset is local.
pub fn parse(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    let local =
        |time: DateTime| time.to_zoned(TimeZone::system()).ok().map(|time| time.timestamp());
    let midnight = |days_ago: i64| {
        let day = jiff::Zoned::now().date().checked_sub(jiff::Span::new().days(days_ago)).ok()?;
        local(day.into())
    };
    // To some a bare `m` means minutes, and to others months.
    let is_unclear =
        text.strip_suffix(['m', 'M']).is_some_and(|number| number.trim().parse::<f64>().is_ok());
    let time = match text.to_lowercase().as_str() {
        "now" => Some(Timestamp::now()),
        "today" => midnight(0),
        "yesterday" => midnight(1),
        _ if is_unclear => return Err("write `min` for minutes, or `months`"),
        lower => match humantime::parse_duration(lower.trim_end_matches(" ago")) {
            Ok(length) => Timestamp::now().checked_sub(length).ok(),
            Err(_) => text.parse().ok().or_else(|| local(text.parse().ok()?)),
        },
    };
    time.ok_or("write a length of time such as 7d, a date such as 2026-12-01, or 2026-12-01T08:00")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_count_back_and_what_is_unclear_is_refused() {
        let days_ago = |text| {
            parse(text).map(|time| (Timestamp::now().duration_since(time).as_hours() + 1) / 24)
        };
        assert_eq!(["7d", " 1 week ago", "7 Days", "168h"].map(days_ago), [Ok(7); 4]);
        assert_eq!(parse("2026-12-01T01:00+01:00").unwrap().as_second(), 1_796_083_200);
        assert_eq!(parse("2026-12-01"), parse("2026-12-01 00:00"));
        assert!(
            ["7", "1m", "1M", "01/12/2026", "2026-13-01", "-7d", ""]
                .iter()
                .all(|text| parse(text).is_err())
        );
    }
}
