use super::*;

/// The next ticks after `from`, as local times.
fn ticks(cron: &str, from: &str, count: usize) -> Vec<String> {
    let schedule = cron.parse::<Schedule>().unwrap().or_in(TimeZone::UTC);
    let from: Timestamp = from.parse().unwrap();
    std::iter::successors(Some(from), |last| schedule.next_after(*last, from))
        .skip(1)
        .take(count)
        .map(|tick| tick.to_zoned(schedule.zone()).strftime("%m-%d %T%z").to_string().replace("+0000", ""))
        .collect()
}

const THURSDAY: &str = "2026-01-01T00:00:00Z";

#[test]
fn five_fields_start_at_minutes_and_six_at_seconds() {
    assert_eq!(ticks("5 * * * *", THURSDAY, 2), ["01-01 00:05:00", "01-01 01:05:00"]);
    assert_eq!(ticks("5 * * * * *", THURSDAY, 2), ["01-01 00:00:05", "01-01 00:01:05"]);
}

#[test]
fn reads_lists_ranges_steps_and_names() {
    assert_eq!(
        ticks("50/5 1,3-7/4 0 * * ?", THURSDAY, 3),
        ["01-01 00:01:50", "01-01 00:01:55", "01-01 00:03:50"]
    );
    assert_eq!(ticks("0 0 * MAR Mon-tue", THURSDAY, 2), ["03-02 00:00:00", "03-03 00:00:00"]);
    assert_eq!(ticks("\t0 0 * * 0\r\n", THURSDAY, 1), ["01-04 00:00:00"]);
}

#[test]
fn either_day_field_may_match_when_both_are_restricted() {
    assert_eq!(ticks("0 0 3 * mon", THURSDAY, 2), ["01-03 00:00:00", "01-05 00:00:00"]);
    assert_eq!(ticks("0 0 */10 * mon", THURSDAY, 2), ["01-05 00:00:00", "01-11 00:00:00"]);
    assert_eq!(ticks("0 0 * * mon", THURSDAY, 2), ["01-05 00:00:00", "01-12 00:00:00"]);
}

#[test]
fn reads_the_shorthands() {
    let first = |cron| ticks(cron, "2026-01-01T00:30:00Z", 1).remove(0);
    assert_eq!(first("@hourly"), "01-01 01:00:00");
    assert_eq!(first("@midnight"), "01-02 00:00:00");
    assert_eq!(first("@weekly"), "01-04 00:00:00");
    assert_eq!(first("@monthly"), "02-01 00:00:00");
    assert_eq!(first("TZ=Asia/Kolkata @annually"), "01-01 00:00:00+0530");
    assert_eq!(first("@every 1m30.9s"), "01-01 00:31:30");
    assert_eq!(first("@every 10ms"), "01-01 00:30:01");
}

#[test]
fn every_counts_from_creation() {
    let schedule: Schedule = "@every 10s".parse().unwrap();
    let at = |second| Timestamp::from_second(second).unwrap();
    for (after, next) in [(900, 1013), (1003, 1013), (1012, 1013), (1013, 1023), (1999, 2003)] {
        assert_eq!(schedule.next_after(at(after), at(1003)), Some(at(next)));
    }
}

#[test]
fn waits_eight_years_for_a_leap_day() {
    let from = "2096-03-01T00:00:00Z".parse().unwrap();
    let next = "TZ=UTC 0 0 29 2 *".parse::<Schedule>().unwrap().next_after(from, from);
    assert_eq!(next, "2104-02-29T00:00:00Z".parse().ok());
}

#[test]
fn a_skipped_time_of_day_fires_once_when_the_clock_jumps() {
    for from in ["2026-03-28T12:00:00Z", "2026-03-29T00:59:59Z"] {
        let ticks = ticks("CRON_TZ=Europe/Berlin 15,30 2 * * *", from, 2);
        assert_eq!(ticks, ["03-29 03:00:00+0200", "03-30 02:15:00+0200"]);
    }
}

#[test]
fn a_repeated_time_of_day_fires_once() {
    let ticks = ticks("CRON_TZ=Europe/Berlin 30 2 * * *", "2026-10-24T12:00:00Z", 2);
    assert_eq!(ticks, ["10-25 02:30:00+0200", "10-26 02:30:00+0100"]);
}

#[test]
fn hourly_schedules_follow_real_time_through_clock_changes() {
    let cron = "CRON_TZ=Europe/Berlin 30 * * * *";
    assert_eq!(ticks(cron, "2026-03-29T00:00:00Z", 2), ["03-29 01:30:00+0100", "03-29 03:30:00+0200"]);
    assert_eq!(ticks(cron, "2026-10-25T00:00:00Z", 2), ["10-25 02:30:00+0200", "10-25 02:30:00+0100"]);
}

#[test]
fn refusals_name_the_cause() {
    for (cron, cause) in [
        ("", "found 0"),
        ("* * * * * * *", "found 7"),
        ("60 * * * *", "minute: \"60\" is not from 0 to 59"),
        ("* * * * 7", "weekday"),
        ("* * 0 * *", "day of the month"),
        ("* 5-2 * * *", "backwards"),
        ("*/0 * * * *", "step"),
        ("1,,2 * * * *", "minute"),
        ("0 0 30 feb *", "never fire"),
        ("@every 1d", "not a duration"),
        ("@reboot", "expected @yearly"),
        ("TZ=Mars/Olympus * * * * *", "time zone"),
        ("TZ=UTC", "found 0"),
    ] {
        let error = cron.parse::<Schedule>().unwrap_err().to_string();
        assert!(error.contains(cause), "{cron}: {error}");
    }
}
