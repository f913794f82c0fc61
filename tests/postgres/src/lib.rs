//! A PostgreSQL server for one test: Debian's, on loopback, with real syncs.
//!
//! `.ci/install-servers` installs it. The server refuses to run as root, so root runs it as `nobody`.

use std::{
    fs,
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

const PROGRAMS: &str = "/usr/lib/postgresql";
const NOBODY: u32 = 65534;
const PASSWORD: &str = "test-password";
const START_DEADLINE: Duration = Duration::from_secs(120);

/// A running server with an empty database. Dropping it kills the server and deletes its data.
#[derive(Debug)]
pub struct Postgres {
    folder: TempDir,
    host: String,
    port: u16,
    server: Option<Child>,
}

impl Postgres {
    /// Makes a database, and starts its server.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// As [`start`](Self::start), with these files put in the data folder first. `postgresql.auto.conf`
    /// changes settings.
    pub fn start_with(files: &[(&str, &str)]) -> Self {
        Self::start_on("127.0.0.1", files)
    }

    /// As [`start_with`](Self::start_with), on another address of a test's own network.
    pub fn start_on(host: &str, files: &[(&str, &str)]) -> Self {
        let folder = tempfile::Builder::new().prefix("postgres").tempdir_in("/var/tmp").unwrap();
        give_to_server(folder.path());
        let password_file = folder.path().join("password");
        write_private(&password_file, PASSWORD);

        let mut initdb = server_command("initdb");
        initdb.args([
            "--no-sync",
            "--username=fissile",
            "--auth=scram-sha-256",
            "--locale=C",
            "--encoding=UTF8",
        ]);
        let output =
            initdb.arg("--pwfile").arg(password_file).arg(folder.path().join("data")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        for (name, content) in files {
            write_private(&folder.path().join("data").join(name), content);
        }

        let mut postgres = Self { folder, host: host.to_owned(), port: free_port(), server: None };
        postgres.restart();
        postgres
    }

    /// The URL of its database.
    pub fn url(&self) -> String {
        format!("postgres://fissile:{PASSWORD}@{}:{}/postgres", self.host, self.port)
    }

    /// Runs SQL with `psql`, and returns what it prints, without headings.
    pub fn sql(&self, sql: &str) -> String {
        let mut psql = Command::new(program("psql"));
        let output = psql.args(["--no-psqlrc", "-At", "-c", sql, &self.url()]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// Ends the server and all its processes with SIGKILL.
    pub fn kill(&mut self) {
        let Some(mut server) = self.server.take() else { return };
        // Each of the server's children has a process group of its own. Once it is stopped, it makes no more.
        _ = kill_process(Pid::from_child(&server), Signal::STOP);
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", server.id())).unwrap_or_default();
        for child in children.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)) {
            _ = kill_process(child, Signal::KILL);
        }
        _ = server.kill();
        _ = server.wait();
    }

    /// Kills the server if it runs, starts it on the same port, and waits until it has recovered.
    pub fn restart(&mut self) {
        self.kill();
        let log_path = self.folder.path().join("log");
        let deadline = Instant::now() + START_DEADLINE;
        loop {
            // A new server ends at once while the last one's processes still hold its shared memory.
            if self.server.as_mut().is_none_or(|server| server.try_wait().unwrap().is_some()) {
                self.server = Some(self.spawn(&log_path));
            }
            let mut is_ready = Command::new(program("pg_isready"));
            if is_ready.args(["--quiet", "--dbname", &self.url()]).status().unwrap().success() {
                return;
            }
            assert!(
                Instant::now() < deadline,
                "PostgreSQL has not started: {:?}",
                fs::read_to_string(log_path)
            );
            sleep(Duration::from_millis(20));
        }
    }

    fn spawn(&self, log_path: &Path) -> Child {
        let mut server = server_command("postgres");
        server.arg("-D").arg(self.folder.path().join("data"));
        server.args(["-h", &self.host, "-p", &self.port.to_string(), "-k", ""]);
        // A server that is killed would leave these segments in /dev/shm.
        server.args(["-c", "dynamic_shared_memory_type=mmap"]);
        let log = fs::File::options().create(true).append(true).open(log_path).unwrap();
        server.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // This signal makes the server end its children at once, and free its shared memory.
        if let Some(mut server) = self.server.take() {
            _ = kill_process(Pid::from_child(&server), Signal::QUIT);
            _ = server.wait();
        }
    }
}

fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir(PROGRAMS).into_iter().flatten().flatten();
    let mut folders = versions.map(|version| version.path().join("bin"));
    let folder = folders.find(|folder| folder.join("postgres").exists());
    folder.expect("PostgreSQL is missing: run .ci/install-servers").join(name)
}

fn server_command(name: &str) -> Command {
    let mut command = Command::new(program(name));
    command.current_dir("/");
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn give_to_server(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

fn write_private(path: &Path, content: &str) {
    fs::write(path, content).unwrap();
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    give_to_server(path);
}

/// A port below those that the system hands out, so that none takes it while the server restarts.
fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(15_000..20_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}
