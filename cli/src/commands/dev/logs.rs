//! Shows a function's output, from all its instances and revisions.

use std::{cell::RefCell, collections::VecDeque, time::Duration};

use anyhow::Result;

use crate::{
    commands::function::LogPage,
    output,
    platform::{DaemonClient, Platform},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);

/// More than any traceback has.
const REMEMBERED_LINES: usize = 500;

/// The latest lines that have been shown. The error of a load quotes the function's output.
#[derive(Default)]
pub(super) struct ShownLines(RefCell<VecDeque<String>>);

impl ShownLines {
    pub(super) fn clear(&self) {
        self.0.borrow_mut().clear();
    }

    fn add(&self, line: String) {
        let mut lines = self.0.borrow_mut();
        if lines.len() == REMEMBERED_LINES {
            lines.pop_front();
        }
        lines.push_back(line);
    }

    /// An error's message without the lines that the log shows, once it has had the time to show them.
    pub(super) async fn remove_from(&self, message: &str) -> String {
        tokio::time::sleep(2 * POLL_INTERVAL).await;
        let shown = self.0.borrow();
        let is_shown = |text: &str| shown.iter().any(|line| line.trim() == text.trim());

        let mut lines = message.lines();
        // The quotation starts after a colon in the first line.
        let first = lines.next().unwrap_or_default();
        let quotation = first.match_indices(": ").find(|(at, colon)| is_shown(&first[at + colon.len()..]));
        let mut kept = vec![quotation.map_or(first, |(at, _)| &first[..at])];
        kept.extend(lines.filter(|line| !is_shown(line)));
        kept.join("\n")
    }
}

pub(super) struct FunctionLog<'a> {
    platform: &'a Platform,
    daemon: DaemonClient<'a>,
    function: String,
    /// The daemon's number of the last line that has been read, so that none is shown twice.
    cursor: Option<i64>,
}

impl<'a> FunctionLog<'a> {
    /// Skips what the function has printed so far.
    pub(super) async fn open(platform: &'a Platform, function: &str) -> Result<Self> {
        let daemon = DaemonClient::connect(platform).await?;
        let mut log = Self { platform, daemon, function: function.to_owned(), cursor: None };
        log.next_page().await?;
        Ok(log)
    }

    async fn next_page(&mut self) -> Result<LogPage> {
        let query = [
            ("namespace", Some(self.platform.namespace.clone())),
            ("tail", self.cursor.is_none().then(|| "0".to_owned())),
            ("after", self.cursor.map(|cursor| cursor.to_string())),
        ];
        let page: LogPage = self.daemon.get(&["functions", &self.function, "logs"], &query).await?;
        self.cursor = Some(page.cursor);
        Ok(page)
    }
}

/// Returns only if nobody reads the output. Deploys go on even if the log can't be read.
pub(super) async fn follow(log: Result<FunctionLog<'_>>, shown: &ShownLines) -> Result<()> {
    let mut log = match log {
        Ok(log) => log,
        Err(error) => {
            warn!("can't show the function's output: {error:#}");
            return std::future::pending().await;
        }
    };

    let mut is_failing = false;
    loop {
        tokio::time::sleep(if is_failing { RECONNECT_DELAY } else { POLL_INTERVAL }).await;
        match log.next_page().await {
            Ok(page) => {
                is_failing = false;
                for line in page.lines {
                    output::try_print_line(&line.text)?;
                    shown.add(line.text);
                }
            }
            Err(error) => {
                if !is_failing {
                    warn!("can't read the function's output for now: {error:#}");
                }
                is_failing = true;
                // A cluster's daemon may have moved to another pod.
                if let Ok(daemon) = DaemonClient::connect(log.platform).await {
                    log.daemon = daemon;
                }
            }
        }
    }
}
