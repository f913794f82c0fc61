//! Passes a server's output on to the runtime's own, and keeps the end of it for a load's error.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

const TAIL_BYTES: usize = 2 << 10;
const READ_BYTES: usize = 16 << 10;
/// A process that has left the server's group may hold the pipes open for good.
const END_WAIT: Duration = Duration::from_millis(100);

type Tail = Arc<Mutex<VecDeque<u8>>>;

pub(super) struct Output {
    tail: Tail,
    /// Nothing is sent on it. Each copying thread holds a receiver until its pipe ends.
    copiers: watch::Sender<Option<Infallible>>,
}

impl Output {
    /// The command holds the pipes' writing ends, so drop it once it has been spawned.
    pub(super) fn capture(command: &mut Command) -> io::Result<Self> {
        let output = Self { tail: Tail::default(), copiers: watch::Sender::new(None) };
        command.stdout(output.pipe_to(io::stdout())?);
        command.stderr(output.pipe_to(io::stderr())?);
        Ok(output)
    }

    /// A thread does the copying, so that a slow reader of the log holds up only the server's writes.
    fn pipe_to(&self, destination: impl Write + Send + 'static) -> io::Result<PipeWriter> {
        let (reader, writer) = io::pipe()?;
        let tail = self.tail.clone();
        let copier = self.copiers.subscribe();
        std::thread::Builder::new().spawn(move || {
            copy(reader, destination, &tail);
            drop(copier);
        })?;
        Ok(writer)
    }

    /// Waits briefly for the last output of processes that have ended.
    pub(super) async fn ended(&self) {
        _ = tokio::time::timeout(END_WAIT, self.copiers.closed()).await;
    }

    /// The latest output of both streams.
    pub(super) fn tail(&self) -> String {
        String::from_utf8_lossy(self.tail.lock().make_contiguous()).trim().to_owned()
    }
}

fn copy(mut source: PipeReader, mut destination: impl Write, tail: &Tail) {
    let mut buffer = [0; READ_BYTES];
    loop {
        let piece = match source.read(&mut buffer) {
            Ok(length @ 1..) => &buffer[..length],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return,
        };
        keep_end(tail, piece);
        // If the log is gone, the pipe must still be emptied, or the server would block.
        _ = destination.write_all(piece).and_then(|()| destination.flush());
    }
}

fn keep_end(tail: &Tail, piece: &[u8]) {
    let mut tail = tail.lock();
    tail.extend(piece);
    let excess = tail.len().saturating_sub(TAIL_BYTES);
    tail.drain(..excess);
}
