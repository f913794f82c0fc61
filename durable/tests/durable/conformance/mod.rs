//! What both backends must do. Each case runs once on each.

pub(crate) mod groups;
mod journals;
mod keyspaces;
mod logs;
mod queues;
mod transactions;

macro_rules! on_both_backends {
    ($($file:ident::$case:ident,)*) => {
        mod embedded {
            $(#[tokio::test]
            async fn $case() {
                super::$file::$case(crate::fixture::Fixture::embedded().await).await;
            })*
        }

        mod postgres {
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $case() {
                super::$file::$case(crate::fixture::Fixture::postgres().await).await;
            })*
        }
    };
}

on_both_backends! {
    groups::a_group_does_what_its_transactions_would_do_one_by_one,
    journals::a_journal_is_read_counted_and_deleted_with_its_job,
    journals::a_message_wakes_its_job_and_keeps_it_from_being_given_back,
    journals::finished_jobs_are_listed_backwards_and_trimmed,
    keyspaces::versions_rise_by_one_and_never_repeat,
    keyspaces::increments_are_atomic,
    keyspaces::expired_keys_are_absent_and_take_no_quota,
    keyspaces::keys_are_listed_in_the_order_of_their_bytes,
    logs::events_are_numbered_read_and_trimmed,
    queues::jobs_start_by_time_and_then_by_arrival,
    queues::a_lease_that_runs_out_passes_to_another_worker,
    queues::a_queue_runs_no_more_than_its_limit,
    queues::large_bodies_and_results_are_kept_whole,
    queues::simultaneous_duplicates_become_one_job,
    queues::dead_jobs_are_listed_and_redriven,
    queues::a_cancelled_job_loses_its_lease,
    queues::sweeping_leaves_nothing_behind,
    queues::a_namespaces_largest_queues_give_up_their_results_first,
    queues::large_results_go_before_their_jobs,
    transactions::a_refused_write_undoes_its_transaction_alone,
    transactions::quotas_name_their_limit,
    transactions::commits_wake_subscribers_and_outlast_the_store,
    transactions::names_that_a_database_would_refuse_fail_alone,
}
