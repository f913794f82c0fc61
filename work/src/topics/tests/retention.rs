use super::*;
use crate::topics::retention::{OldestEvents, trim_once};

/// Lets days pass, with a round of trimming before and after.
async fn pass_days(fixture: &Fixture, days: f64) {
    let mut oldest_events = OldestEvents::new();
    trim_once(&fixture.work, &mut oldest_events).await.unwrap();
    tokio::time::sleep(DAY.mul_f64(days)).await;
    trim_once(&fixture.work, &mut oldest_events).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn events_stay_for_seven_days_and_an_empty_topic_is_forgotten() {
    let fixture = Fixture::new();
    fixture.publish("a", 3).await;
    pass_days(&fixture, 6.9).await;
    fixture.publish("a", 2).await;
    assert_eq!(fixture.bounds("a").await, (0, 5));
    pass_days(&fixture, 0.2).await;
    assert_eq!(fixture.bounds("a").await, (3, 5));
    pass_days(&fixture, 7.0).await;
    pass_days(&fixture, 0.01).await;
    assert_eq!(fixture.bounds("a").await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_trigger_keeps_its_unread_events_and_its_topic_for_any_time() {
    let fixture = Fixture::new();
    let trigger = fixture.add_trigger("t", "a").await;
    fixture.publish("a", 5).await;
    pass_days(&fixture, 30.0).await;
    assert_eq!(fixture.bounds("a").await, (0, 5));
    fixture.consume_through(&trigger, 2).await;
    pass_days(&fixture, 30.0).await;
    assert_eq!(fixture.bounds("a").await, (2, 5));
    fixture.consume_through(&trigger, 5).await;
    pass_days(&fixture, 30.0).await;
    assert_eq!(fixture.bounds("a").await, (5, 5));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_triggers_cursor_and_unread_events_wait_seven_days_for_it() {
    let fixture = Fixture::new();
    let trigger = fixture.add_trigger("t", "a").await;
    fixture.publish("a", 5).await;
    fixture.consume_through(&trigger, 2).await;
    pass_days(&fixture, 10.0).await;

    fixture.delete_trigger("t").await;
    pass_days(&fixture, 6.9).await;
    let restored = fixture.add_trigger("t", "a").await;
    pass_days(&fixture, 10.0).await;
    assert_eq!(fixture.cursor(&restored).await.progress.floor(), 2);
    assert_eq!(fixture.bounds("a").await, (2, 5));

    fixture.delete_trigger("t").await;
    pass_days(&fixture, 7.1).await;
    pass_days(&fixture, 0.01).await;
    assert_eq!(fixture.cursor(&restored).await.version, 0);
    assert_eq!(fixture.bounds("a").await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_round_goes_by_the_time_that_it_remembers_and_not_by_the_events() {
    let fixture = Fixture::new();
    let log = log_of("shop", "a");
    let mut oldest_events = OldestEvents::new();
    fixture.publish("a", 1).await;
    let published_at = fixture.work.store().events(&log, 0, 1).await.unwrap()[0].created_at;
    trim_once(&fixture.work, &mut oldest_events).await.unwrap();
    assert_eq!(oldest_events[&log], published_at);

    oldest_events.insert(log, published_at + DAY * 2);
    tokio::time::sleep(DAY * 8).await;
    trim_once(&fixture.work, &mut oldest_events).await.unwrap();
    assert_eq!(fixture.bounds("a").await, (0, 1));

    tokio::time::sleep(DAY * 2).await;
    trim_once(&fixture.work, &mut oldest_events).await.unwrap();
    assert_eq!(fixture.bounds("a").await, (1, 1));
    assert!(oldest_events.is_empty());
}
