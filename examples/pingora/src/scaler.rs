//! A control plane in one loop: from zero instances to one, and back.

use std::{io, time::Duration};

use async_trait::async_trait;
use pingora_core::{server::ShutdownWatch, services::background::BackgroundService};
use router_core::{Change, EndpointSpec, FailureReason, FunctionName, Router, StartFailure};
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
    time::{sleep, timeout},
};

const SLOTS: u32 = 4;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Scaler {
    pub router: Router,
    pub function: FunctionName,
    pub idle: Duration,
    pub program: String,
    pub arguments: Vec<String>,
}

#[async_trait]
impl BackgroundService for Scaler {
    async fn start(&self, _: ShutdownWatch) {
        for number in 1_u64.. {
            while self.router.held() == 0 {
                self.router.next_report().await;
            }
            let id = format!("app-{number}");
            if let Err(error) = self.run_instance(&id).await {
                eprintln!("{id}: {error}");
                let failure = StartFailure::new(FailureReason::Specialization, &error.to_string());
                self.router.apply([
                    Change::DrainEndpoint(id),
                    Change::SetFailure(self.function.clone(), Some(failure)),
                ]);
                sleep(PAUSE_AFTER_FAILURE).await;
                self.router.apply([Change::SetFailure(self.function.clone(), None)]);
            }
        }
    }
}

impl Scaler {
    async fn run_instance(&self, id: &str) -> io::Result<()> {
        let address = TcpListener::bind("127.0.0.1:0").await?.local_addr()?;
        let mut command = Command::new(&self.program);
        let mut child = command
            .args(&self.arguments)
            .env("PORT", address.port().to_string())
            .kill_on_drop(true)
            .spawn()?;
        let serve = async {
            while TcpStream::connect(address).await.is_err() {
                sleep(Duration::from_millis(2)).await;
            }
            let mut endpoint = EndpointSpec::new(id, self.function.clone(), address);
            endpoint.slots = SLOTS;
            self.router.apply([Change::PutEndpoint(endpoint)]);
            // Reports keep coming for as long as requests run or wait.
            while timeout(self.idle, self.router.next_report()).await.is_ok() {}
            self.router.apply([Change::DrainEndpoint(id.into())]);
            while !self.router.next_report().await.drained.iter().any(|drained| drained == id) {}
        };
        tokio::select! {
            () = serve => {}
            status = child.wait() => return Err(io::Error::other(format!("it ended with {}", status?))),
        }
        child.kill().await?;
        println!("{id} stopped");
        Ok(())
    }
}
