//! Shows a diagram: as text, or on a page that is served on loopback.

use std::{
    io::IsTerminal,
    process::{Command, Stdio},
};

use anyhow::Result;
use axum::{Router, response::Html, routing::get};
use clap::Args;
use tokio::net::TcpListener;

use crate::output;

const PAGE: &str = include_str!("page.html");
const BROWSER_LAUNCHER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

#[derive(Args)]
pub(crate) struct OpenFlag {
    /// Serve the diagram to a browser on this machine, until Ctrl-C
    #[arg(long)]
    open: bool,
}

impl OpenFlag {
    pub(super) async fn show(&self, diagram: &str) -> Result<()> {
        if self.open { serve(diagram).await } else { output::try_print_line(diagram) }
    }
}

async fn serve(diagram: &str) -> Result<()> {
    let page = PAGE.replace("{diagram}", &diagram.replace('&', "&amp;").replace('<', "&lt;"));
    // The random path keeps the page from other sites that the browser has open.
    let path = format!("/{}", uuid::Uuid::new_v4().simple());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}{path}", listener.local_addr()?);
    say!("{url}");
    note!("Serving the diagram until Ctrl-C");

    if std::io::stdout().is_terminal() {
        let mut launcher = Command::new(BROWSER_LAUNCHER);
        launcher.arg(&url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // If there is no browser, the user has the URL.
        std::thread::spawn(move || launcher.status());
    }
    let router = Router::new().route(&path, get(async move || Html(page)));
    Ok(axum::serve(listener, router).await?)
}
