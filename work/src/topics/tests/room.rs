//! Each topic here holds 64 events, and the namespace twice as many.

use fissile_durable::{CollectionKind, Enqueue, Error, Write};

use super::*;
use crate::calls::Lane;
use crate::topics::{append, commit};

const QUOTA: u64 = 128_000;

#[tokio::test(start_paused = true)]
async fn a_topic_with_no_trigger_is_a_ring_that_gives_up_a_batch_at_a_time() {
    let fixture = Fixture::with_quota(QUOTA);
    fixture.publish("a", 65).await;
    assert_eq!(fixture.bounds("a").await, (4, 65));
    fixture.publish("a", 3).await;
    assert_eq!(fixture.bounds("a").await, (4, 68));

    let crowd = (0..200).map(|_| fixture.try_publish("a"));
    let accepted = futures_util::future::join_all(crowd).await.iter().filter(|reply| reply.0 == 200).count();
    assert_eq!(accepted, 200);
    let (trimmed, head) = fixture.bounds("a").await;
    assert!(head == 268 && head - trimmed >= 56, "{trimmed}");
}

#[tokio::test(start_paused = true)]
async fn an_event_that_can_never_fit_costs_the_topic_nothing() {
    let fixture = Fixture::with_quota(QUOTA);
    fixture.publish("a", 10).await;
    assert_eq!(fixture.request("POST publish?topic=a", vec![0; 70_000]).await.0, 429);
    assert_eq!(fixture.bounds("a").await, (0, 10));
}

#[tokio::test(start_paused = true)]
async fn only_unread_events_fill_a_topic_even_before_its_trigger_has_run() {
    let fixture = Fixture::with_quota(QUOTA);
    let trigger = fixture.add_trigger("t", "a").await;
    fixture.publish("a", 64).await;
    let refusal = fixture.try_publish("a").await;
    assert!(refusal.0 == 429 && refusal.1.contains("the topic \"a\" is full"), "{refusal:?}");

    fixture.consume_through(&trigger, 10).await;
    fixture.publish("a", 10).await;
    assert_eq!(fixture.try_publish("a").await.0, 429);
    assert_eq!(fixture.bounds("a").await, (10, 74));

    fixture.delete_trigger("t").await;
    fixture.publish("a", 100).await;
}

#[tokio::test(start_paused = true)]
async fn a_full_namespace_gives_up_the_consumed_events_of_its_other_topics() {
    let fixture = Fixture::with_quota(QUOTA);
    let trigger = fixture.add_trigger("t", "a").await;
    fixture.add_trigger("u", "b").await;
    fixture.add_trigger("v", "c").await;
    fixture.publish("a", 64).await;
    fixture.publish("b", 64).await;
    let refusal = fixture.try_publish("c").await;
    assert!(refusal.0 == 429 && refusal.1.contains("the namespace's topics are full"), "{refusal:?}");

    fixture.consume_through(&trigger, 20).await;
    fixture.publish("c", 20).await;
    assert_eq!(fixture.try_publish("c").await.0, 429);
    assert_eq!(fixture.bounds("a").await, (20, 64));
    assert_eq!(fixture.bounds("b").await, (0, 64));
}

#[tokio::test(start_paused = true)]
async fn a_stuck_trigger_gets_dead_letters_only_once_another_is_well_ahead() {
    let fixture = Fixture::with_quota(QUOTA);
    let stuck = fixture.add_trigger("stuck", "a").await;
    let quick = fixture.add_trigger("quick", "a").await;
    fixture.publish("a", 64).await;
    let mut cursor = fixture.cursor(&stuck).await;
    cursor.progress.finish(2);
    fixture.work.store().write(cursor.save(&stuck)).await.unwrap();

    fixture.consume_through(&quick, 31).await;
    assert_eq!(fixture.try_publish("a").await.0, 429);
    fixture.consume_through(&quick, 32).await;
    fixture.publish("a", 1).await;

    assert_eq!(fixture.cursor(&stuck).await.progress.floor(), 4);
    let letters = fixture.work.store().dead_jobs(None, None, None, 100).await.unwrap();
    assert_eq!(letters.len(), 3, "the second event was finished");
    for letter in letters {
        assert_eq!(letter.queue, Lane::TopicTrigger("stuck".into()).queue("shop"));
        assert_eq!(letter.body_bytes, 844);
        assert!(str::from_utf8(&letter.outcome).unwrap().contains("overflow"));
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_room_for_dead_letters_publishers_are_refused_and_nothing_is_lost() {
    let fixture = Fixture::with_quota(QUOTA);
    let stuck = fixture.add_trigger("stuck", "a").await;
    let quick = fixture.add_trigger("quick", "a").await;
    fixture.publish("a", 64).await;
    fixture.consume_through(&quick, 64).await;
    let backlog = Enqueue::new(&Lane::TopicTrigger("stuck".into()).queue("shop"), "", vec![0; 63_000]);
    fixture.work.store().write(Write::Enqueue(backlog)).await.unwrap();

    assert_eq!(fixture.try_publish("a").await.0, 429);
    assert_eq!(fixture.bounds("a").await, (0, 64));
    assert_eq!(fixture.cursor(&stuck).await.progress.floor(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_in_the_same_transaction_is_refused_and_costs_the_topic_nothing() {
    let fixture = Fixture::with_quota(QUOTA);
    fixture.publish("a", 10).await;
    let event = append(&fixture.work, "shop", "a", &EventHeader::default(), Bytes::new());
    let mut job = Enqueue::new(&Lane::Function("f".into()).queue("shop"), "", "");
    job.quota = Some(fixture.work.quota("default", 0));

    assert!(commit(&fixture.work, vec![event, Write::Enqueue(job)]).await.is_err());
    assert_eq!(fixture.bounds("a").await, (0, 10));
}

/// An event that counts as this many bytes.
fn event(fixture: &Fixture, topic: &str, counted_bytes: usize) -> Write {
    append(&fixture.work, "shop", topic, &EventHeader::default(), vec![0; counted_bytes - 130].into())
}

#[tokio::test(start_paused = true)]
async fn a_full_namespace_of_small_topics_gives_up_a_batch_and_keeps_what_triggers_need() {
    let fixture = Fixture::with_quota(QUOTA);
    fixture.add_trigger("t", "0").await;
    let events = (0..640).map(|topic| event(&fixture, &topic.to_string(), 200));
    commit(&fixture.work, events.collect()).await.unwrap();

    commit(&fixture.work, vec![event(&fixture, "a", 200)]).await.unwrap();
    let used = fixture.work.store().namespace_bytes(CollectionKind::Log, "shop").await.unwrap();
    assert_eq!(used, QUOTA - QUOTA / 64 + 200);
    assert_eq!(fixture.bounds("0").await, (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_stuck_trigger_overflows_for_another_topic_of_a_full_namespace() {
    let fixture = Fixture::with_quota(QUOTA);
    let stuck = fixture.add_trigger("stuck", "a").await;
    let quick = fixture.add_trigger("quick", "a").await;
    fixture.add_trigger("u", "b").await;
    fixture.publish("a", 64).await;
    fixture.publish("b", 64).await;
    fixture.consume_through(&quick, 64).await;

    commit(&fixture.work, vec![event(&fixture, "c", 6000)]).await.unwrap();
    assert_eq!(fixture.bounds("a").await, (7, 64));
    assert_eq!(fixture.cursor(&stuck).await.progress.floor(), 7);
    assert_eq!(fixture.work.store().dead_jobs(None, None, None, 100).await.unwrap().len(), 7);
}

#[tokio::test(start_paused = true)]
async fn room_is_made_for_only_three_seconds() {
    let fixture = Fixture::with_quota(400_000);
    commit(&fixture.work, vec![event(&fixture, "a", 200); 1000]).await.unwrap();

    // This event needs about 40 batches. The time is up after the first few.
    let publish = commit(&fixture.work, vec![event(&fixture, "a", 190_000)]);
    let let_time_pass = async {
        while fixture.bounds("a").await.0 == 0 {
            tokio::task::yield_now().await;
        }
        tokio::time::advance(Duration::from_millis(3100)).await;
    };
    let (outcome, ()) = tokio::join!(publish, let_time_pass);
    assert!(matches!(outcome, Err(Error::QuotaExceeded { .. })), "{outcome:?}");
    assert!(fixture.bounds("a").await.0 < 900);
}
