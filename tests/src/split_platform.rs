//! A platform whose parts are separate processes, for the seeded fault runs.

use std::{process::Command, time::Duration};

use fissile_test_postgres::Postgres;

use crate::{Process, Program, Project, servers::free_port, until_true};

/// What is ended with SIGKILL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The only daemon.
    Daemon,
    /// The router that delivers calls, and also accepts some.
    DeliveringRouter,
    /// A router that only accepts calls.
    OtherRouter,
    /// The instance that takes the project's file `kill`. Its function must then end itself.
    Instance,
    /// PostgreSQL, which stays away for a second.
    Database,
}

/// A daemon, two routers and perhaps PostgreSQL. Each comes back on the same ports.
#[derive(Debug)]
pub struct SplitPlatform<'a> {
    /// The routers' public listeners.
    pub public: [String; 2],
    /// The routers' internal listeners.
    pub internal: [String; 2],
    project: &'a Project,
    daemon: Server,
    delivering_router: Server,
    other_router: Server,
    database: Option<Postgres>,
}

impl<'a> SplitPlatform<'a> {
    /// Without a database, it has the embedded store.
    pub async fn start(project: &'a Project, database: Option<Postgres>) -> Self {
        let addresses = || [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let [api, feed] = addresses();
        let public = addresses();
        let internal = addresses();

        let database_flag = database.as_ref().map(|database| format!("--database-url {}", database.url()));
        let daemon_flags = format!(
            "--api-listen {api} --feed-listen {feed} --metrics-listen 127.0.0.1:0 --router-internal-url http://{} {}",
            internal[0],
            database_flag.unwrap_or_default()
        );
        let daemon = Server::start(project, Program::Control, daemon_flags);
        daemon.process.prints("listener=feed").await;
        let [delivering_router, other_router] = [0, 1].map(|router| {
            let flags = format!(
                "--workers 1 --feed http://{feed} --listen {} --internal-listen {} --metrics-listen 127.0.0.1:0",
                public[router], internal[router]
            );
            Server::start(project, Program::Router, flags)
        });
        Self { public, internal, project, daemon, delivering_router, other_router, database }
    }

    /// The faults that it can have, for one round of a schedule.
    pub fn faults(&self) -> Vec<Fault> {
        let always = [Fault::Daemon, Fault::DeliveringRouter, Fault::OtherRouter, Fault::Instance];
        always.into_iter().chain(self.database.as_ref().map(|_| Fault::Database)).collect()
    }

    /// Kills a part and starts it again. It may not be serving yet when this returns.
    pub async fn inject(&mut self, fault: Fault) {
        let project = self.project;
        match fault {
            Fault::Daemon => self.daemon.kill_and_restart(project),
            Fault::DeliveringRouter => self.delivering_router.kill_and_restart(project),
            Fault::OtherRouter => self.other_router.kill_and_restart(project),
            Fault::Instance => {
                project.write("kill", "");
                until_true("an instance to die", async || !project.path("kill").exists()).await;
            }
            Fault::Database => {
                let database = self.database.as_mut().unwrap();
                database.kill();
                tokio::time::sleep(Duration::from_secs(1)).await;
                database.restart();
            }
        }
    }

    /// A command of `fissile` that needs a router's internal listener.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.project.command(Program::Cli, line);
        command.env("FISSION_ROUTER_INTERNAL_URL", &self.internal[0]);
        command
    }
}

#[derive(Debug)]
struct Server {
    program: Program,
    flags: String,
    process: Process,
}

impl Server {
    fn start(project: &Project, program: Program, flags: String) -> Self {
        Self { process: Process::spawn(project.command(program, &flags)), program, flags }
    }

    fn kill_and_restart(&mut self, project: &Project) {
        self.process.kill();
        self.process = Process::spawn(project.command(self.program, &self.flags));
    }
}
