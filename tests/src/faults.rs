//! What the seeded fault runs share.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::Arc,
    time::SystemTime,
};

use parking_lot::Mutex;

/// The faults of one run, in their order. `FAULT_SEED` and `FAULT_ROUNDS` choose another or a longer run.
pub fn fault_schedule<T: Copy>(round: &[T]) -> Vec<T> {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    let mut rng = fastrand::Rng::with_seed(setting("FAULT_SEED", 1));
    let mut schedule = Vec::new();
    for _ in 0..setting("FAULT_ROUNDS", 2) {
        let mut round = round.to_vec();
        rng.shuffle(&mut round);
        schedule.extend(round);
    }
    schedule
}

/// The time as a function gets it from Python's `time.time_ns()`.
pub fn time_ns() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos()
}

/// Counts what functions say they have run. It outlives any instance or platform.
///
/// A function connects to its port and sends one line. The reply is `1` if that line is new, else `2`.
#[derive(Debug)]
pub struct Ledger {
    /// On 127.0.0.1.
    pub port: u16,
    counts: Arc<Mutex<HashMap<String, usize>>>,
}

impl Ledger {
    /// Starts listening.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let ledger = Self { port: listener.local_addr().unwrap().port(), counts: Arc::default() };
        let counts = ledger.counts.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(Ok(line)) = BufReader::new(&stream).lines().next() else { continue };
                let mut counts = counts.lock();
                let count = counts.entry(line).or_default();
                *count += 1;
                _ = stream.write(if *count == 1 { b"1" } else { b"2" });
            }
        });
        ledger
    }

    /// Python for `note(line)`, which returns whether the line is new.
    pub fn python(&self) -> String {
        format!(
            r"
import socket
def note(line):
    with socket.create_connection(('127.0.0.1', {})) as ledger:
        ledger.sendall(line.encode() + b'\n')
        return ledger.recv(1) == b'1'
",
            self.port
        )
    }

    /// How many different lines have come.
    pub fn lines(&self) -> usize {
        self.counts.lock().len()
    }

    /// How often each line that starts with `prefix` has come, by the rest of the line.
    pub fn counts(&self, prefix: &str) -> HashMap<String, usize> {
        let counts = self.counts.lock();
        counts
            .iter()
            .filter_map(|(line, count)| Some((line.strip_prefix(prefix)?.to_owned(), *count)))
            .collect()
    }
}
