//! Runs one program of an installation, relaying its output.

use std::collections::VecDeque;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::Command;

use crate::InstallError;

pub(crate) type Progress<'a> = &'a (dyn Fn(&str) + Send + Sync);

const TIME_LIMIT: Duration = Duration::from_mins(15);
const LINES_KEPT: usize = 15;

/// The program inherits our variables, and with them the user's proxy and registry settings.
pub(crate) async fn run(
    step: &'static str,
    command: Command,
    progress: Progress<'_>,
) -> Result<(), InstallError> {
    let mut tail = VecDeque::new();
    let ending = match tokio::time::timeout(TIME_LIMIT, relay(command, &mut tail, progress)).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(Ok(status)) => status.to_string(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("not finished after {} minutes", TIME_LIMIT.as_secs() / 60),
    };
    tail.push_front(ending);
    Err(InstallError::Step { step, output: Vec::from(tail).join("\n") })
}

async fn relay(
    mut command: Command,
    tail: &mut VecDeque<String>,
    progress: Progress<'_>,
) -> std::io::Result<std::process::ExitStatus> {
    let (reader, writer) = std::io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).kill_on_drop(true);
    let mut child = command.spawn()?;
    // The command holds the pipe's writing end, which would keep the output from ending.
    drop(command);
    let mut lines = BufReader::new(pipe::Receiver::from_owned_fd(reader.into())?).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        let line = String::from_utf8_lossy(&line).trim().to_owned();
        if line.is_empty() {
            continue;
        }
        progress(&line);
        if tail.len() == LINES_KEPT {
            tail.pop_front();
        }
        tail.push_back(line);
    }
    child.wait().await
}
