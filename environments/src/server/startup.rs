//! Starts a server, and waits until it listens or it is clear that it won't.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::command::ServerCommand;
use super::port::ReservedPort;
use super::process::{Exit, ServerProcess};
use super::procfs;

/// The seconds that a server may take to listen. If it is set, it replaces both limits below.
const TIMEOUT_VARIABLE: &str = "FISSILE_START_TIMEOUT";
/// Less than the platform's own limit for a load, so that the user gets our explanation.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a server may listen only on other ports. It may just have opened one for metrics or a debugger.
const OTHER_PORT_TIMEOUT: Duration = Duration::from_secs(10);
const OTHER_PORT_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The delay between attempts to connect is this fraction of the time so far, within these bounds.
const POLL_FRACTION: u32 = 32;
const MIN_POLL_DELAY: Duration = Duration::from_micros(200);
const MAX_POLL_DELAY: Duration = Duration::from_millis(20);

const LOOPBACK_ADDRESSES: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
/// The shell's exit status for a program that it can't find.
const NOT_FOUND_STATUS: i32 = 127;

#[derive(Debug, thiserror::Error)]
pub(super) enum StartError {
    #[error("{TIMEOUT_VARIABLE} must be a whole number of seconds, above 0")]
    InvalidTimeout,
    #[error("the server can't be given a port: {0}")]
    Port(io::Error),
    #[error("the server's command can't be started: {0}")]
    Spawn(io::Error),
    #[error("the command `{line}` {problem}\nIts folder holds: {listing}\n{output}")]
    NotListening { line: String, problem: String, listing: String, output: String },
}

/// Where a server listens. No other instance gets its port while this exists.
pub(super) struct ServerAddress {
    pub(super) socket: SocketAddr,
    _port: ReservedPort,
}

pub(super) struct Startup {
    line: String,
    listing: String,
    port: ReservedPort,
    /// What [`TIMEOUT_VARIABLE`] says.
    chosen_timeout: Option<Duration>,
    started: Instant,
}

impl Startup {
    pub(super) fn begin(command: &ServerCommand) -> Result<(Self, ServerProcess), StartError> {
        let chosen_timeout = chosen_timeout(command)?;
        let port = ReservedPort::any().map_err(StartError::Port)?;
        let process = ServerProcess::spawn(command.listening_on(port.number)).map_err(StartError::Spawn)?;
        let startup = Self {
            line: command.line.clone(),
            listing: command.listing.clone(),
            port,
            chosen_timeout,
            started: Instant::now(),
        };
        Ok((startup, process))
    }

    /// Kills a server that fails to listen.
    pub(super) async fn wait(self, process: &ServerProcess) -> Result<ServerAddress, StartError> {
        let problem = tokio::select! {
            biased;
            exit = gave_up(process) => explain_exit(exit),
            socket = self.listening() => return Ok(ServerAddress { socket, _port: self.port }),
            problem = self.timed_out() => problem,
        };

        process.kill().await;
        let output = match process.output.tail().as_str() {
            "" => "It printed nothing.".to_owned(),
            tail => format!("Its last output:\n{tail}"),
        };
        Err(StartError::NotListening { line: self.line, problem, listing: self.listing, output })
    }

    async fn listening(&self) -> SocketAddr {
        loop {
            for address in LOOPBACK_ADDRESSES {
                let socket = SocketAddr::new(address, self.port.number);
                // A program that knows nothing of the reservation may have taken the port. The server
                // then fails to bind it, and says so.
                if accepts_connections(socket).await && !procfs::is_another_programs(socket.port()) {
                    return socket;
                }
            }

            // Tokio's timers are late by up to 2 ms, which is much of a quick server's start.
            let delay = (self.started.elapsed() / POLL_FRACTION).clamp(MIN_POLL_DELAY, MAX_POLL_DELAY);
            _ = tokio::task::spawn_blocking(move || std::thread::sleep(delay)).await;
        }
    }

    /// Returns what is wrong once the server has had its time.
    async fn timed_out(&self) -> String {
        if let Some(limit) = self.chosen_timeout {
            sleep(limit).await;
        } else {
            _ = timeout(DEFAULT_TIMEOUT, listens_elsewhere_too_long()).await;
        }
        explain_timeout(self.started.elapsed(), self.port.number, &procfs::ports_of_descendants())
    }
}

/// Returns when nothing is left that could listen. A daemon may do so before or after its command exits.
async fn gave_up(process: &ServerProcess) -> Exit {
    let exit = process.exited().await;
    if exit.is_success() {
        process.all_ended().await;
    }
    exit
}

fn chosen_timeout(command: &ServerCommand) -> Result<Option<Duration>, StartError> {
    let Some(text) = command.variable(TIMEOUT_VARIABLE) else { return Ok(None) };
    match text.to_string_lossy().trim().parse::<u32>() {
        Ok(seconds @ 1..) => Ok(Some(Duration::from_secs(seconds.into()))),
        _ => Err(StartError::InvalidTimeout),
    }
}

async fn accepts_connections(socket: SocketAddr) -> bool {
    // Where the port is among those for outgoing connections, a socket can end up connected to itself.
    let connected = TcpStream::connect(socket).await;
    connected.and_then(|stream| stream.local_addr()).is_ok_and(|own_address| own_address != socket)
}

async fn listens_elsewhere_too_long() {
    loop {
        sleep(OTHER_PORT_CHECK_INTERVAL).await;
        if !procfs::ports_of_descendants().is_empty() {
            break;
        }
    }
    sleep(OTHER_PORT_TIMEOUT).await;
}

fn explain_exit(exit: Exit) -> String {
    let hint = match exit.code() {
        Some(0) => "; it must stay in the foreground, and listen on the port in $PORT",
        Some(NOT_FOUND_STATUS) => "; is its program in the package, or installed where the environment runs?",
        _ => "",
    };
    format!("{exit} before it listened{hint}")
}

fn explain_timeout(waited: Duration, wanted_port: u16, ports: &BTreeSet<u16>) -> String {
    let seconds = waited.as_secs();
    let problem = if ports.is_empty() {
        format!("didn't listen within {seconds} s; it must listen on the port in $PORT")
    } else if ports.contains(&wanted_port) {
        "listens on the port in $PORT, but must do so on 127.0.0.1, on ::1 or on all addresses".to_owned()
    } else {
        let ports: Vec<_> = ports.iter().map(u16::to_string).collect();
        format!("listens on port {}, but must listen on the port in $PORT", ports.join(" and "))
    };
    format!("{problem}. If it only needs more time, set {TIMEOUT_VARIABLE} to the seconds that it may take.")
}
