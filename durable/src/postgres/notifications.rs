//! Carries wake-ups between daemons, with `NOTIFY` and `LISTEN`.
//!
//! A payload is `<origin>\n<kind>\n<length of the namespace>\n<namespace><name>`, or `<origin>\njob\n<id>`.

use std::time::Duration;

use tokio::sync::{broadcast, mpsc};

use super::connection::Connector;
use super::statement::{Statement, failed};
use crate::error::OpenError;
use crate::model::{JobId, Name, Wakeup};

const RECONNECT_DELAY: Duration = Duration::from_millis(250);

/// The notifications are sent if and when the transaction commits.
pub(super) fn notify<'a>(origin: &str, wakeups: impl IntoIterator<Item = &'a Wakeup>) -> Statement<'static> {
    Statement::new("SELECT count(pg_notify('fissile', payload)) FROM unnest($1::text[]) AS payload")
        .array(wakeups, |wakeup| encode(origin, wakeup))
}

/// Passes on the wake-ups of every origin but this one, for ever.
pub(super) async fn listen(connector: Connector, origin: String, wakeups: broadcast::Sender<Wakeup>) {
    loop {
        if let Err(error) = listen_until_disconnected(&connector, &origin, &wakeups).await {
            tracing::debug!("can't listen for other daemons' writes: {error}");
        }
        tokio::time::sleep(RECONNECT_DELAY).await;
    }
}

async fn listen_until_disconnected(
    connector: &Connector,
    origin: &str,
    wakeups: &broadcast::Sender<Wakeup>,
) -> Result<(), OpenError> {
    let (sender, mut notifications) = mpsc::unbounded_channel();
    let connection = connector.connect(Some(sender)).await?;
    connection.client.batch_execute("LISTEN fissile").await.map_err(failed)?;

    // Whatever was committed while we were not listening has woken nobody here.
    _ = wakeups.send(Wakeup::All);
    while let Some(notification) = notifications.recv().await {
        let (sender, text) = notification.payload().split_once('\n').unwrap_or_default();
        if sender != origin {
            _ = wakeups.send(decode(text).unwrap_or(Wakeup::All));
        }
    }
    Ok(())
}

fn encode(origin: &str, wakeup: &Wakeup) -> String {
    let (kind, name) = match wakeup {
        Wakeup::Queue(name) => ("queue", name),
        Wakeup::Cancelled(name) => ("cancelled", name),
        Wakeup::Log(name) => ("log", name),
        Wakeup::Job(id) => return format!("{origin}\njob\n{id}"),
        Wakeup::All => return format!("{origin}\nall"),
    };
    format!("{origin}\n{kind}\n{}\n{}{}", name.namespace().len(), name.namespace(), name.name())
}

fn decode(text: &str) -> Option<Wakeup> {
    let (kind, rest) = text.split_once('\n')?;
    if kind == "job" {
        return JobId::parse(rest).map(Wakeup::Job);
    }
    let (namespace_length, names) = rest.split_once('\n')?;
    let (namespace, name) = names.split_at_checked(namespace_length.parse().ok()?)?;
    let name = Name::new(namespace, name);
    match kind {
        "queue" => Some(Wakeup::Queue(name)),
        "cancelled" => Some(Wakeup::Cancelled(name)),
        "log" => Some(Wakeup::Log(name)),
        _ => None,
    }
}
