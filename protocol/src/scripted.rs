//! The daemon's side of the feed, driven by hand, for testing and benchmarking routers.

use std::{
    convert::Infallible,
    io,
    net::SocketAddr,
    task::{Context, Poll},
};

use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    task::JoinSet,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Request, Response, Status, Streaming,
    body::Body,
    codegen::{BoxFuture, Service, http},
    server::NamedService,
    transport::{Server, server::TcpIncoming},
};

use crate::feed::{
    Change, HEARTBEAT, MAX_WORK_MESSAGE_BYTES, Part, Report, Submission, Update, WorkReply, WorkRequest,
    change::Kind,
    feed_server::{Feed, FeedServer},
    work_server::{Work, WorkServer},
};

/// A feed that takes any token and leaves everything else to its owner.
#[derive(Debug)]
pub struct ScriptedFeed {
    address: SocketAddr,
    streams: mpsc::UnboundedReceiver<Stream>,
    submissions: mpsc::UnboundedReceiver<WorkCall<Submission>>,
    relayed_requests: mpsc::UnboundedReceiver<WorkCall<WorkRequest>>,
    /// Dropping the set stops the server.
    _server: JoinSet<()>,
}

/// One router's stream. Dropping it ends the stream. It sends nothing by itself, not even heartbeats.
#[derive(Debug)]
pub struct Stream {
    updates: mpsc::UnboundedSender<Result<Update, Status>>,
    reports: Streaming<Report>,
    /// The number of the last update sent.
    pub sequence: u64,
}

/// The gRPC service, which passes each router's stream to the [`ScriptedFeed`].
struct FeedService {
    new_streams: mpsc::UnboundedSender<Stream>,
}

#[tonic::async_trait]
impl Feed for FeedService {
    type WatchStream = UnboundedReceiverStream<Result<Update, Status>>;

    async fn watch(
        &self,
        request: Request<Streaming<Report>>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let (updates, outgoing) = mpsc::unbounded_channel();
        let stream = Stream { updates, reports: request.into_inner(), sequence: 0 };
        _ = self.new_streams.send(stream);
        Ok(Response::new(outgoing.into()))
    }
}

/// A call of the service `Work`, which waits for its answer.
#[derive(Debug)]
pub struct WorkCall<T> {
    /// What the router has sent, with its metadata.
    pub request: Request<T>,
    /// Takes the answer. It closes if the router gives the call up.
    pub answer: oneshot::Sender<Result<WorkReply, Status>>,
}

/// The gRPC service that passes each [`WorkCall`] to the [`ScriptedFeed`].
struct WorkService {
    submissions: mpsc::UnboundedSender<WorkCall<Submission>>,
    relayed_requests: mpsc::UnboundedSender<WorkCall<WorkRequest>>,
}

#[tonic::async_trait]
impl Work for WorkService {
    async fn submit(&self, request: Request<Submission>) -> Result<Response<WorkReply>, Status> {
        ask_owner(&self.submissions, request).await
    }

    async fn relay(&self, request: Request<WorkRequest>) -> Result<Response<WorkReply>, Status> {
        ask_owner(&self.relayed_requests, request).await
    }
}

async fn ask_owner<T>(
    calls: &mpsc::UnboundedSender<WorkCall<T>>,
    request: Request<T>,
) -> Result<Response<WorkReply>, Status> {
    let (answer, answered) = oneshot::channel();
    _ = calls.send(WorkCall { request, answer });
    let outcome = answered.await.map_err(|_| Status::aborted("the script gave no answer"))?;
    outcome.map(Response::new)
}

/// Both services at one address.
#[derive(Clone)]
struct Services {
    feed: FeedServer<FeedService>,
    work: WorkServer<WorkService>,
}

impl Service<http::Request<Body>> for Services {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        // A gRPC path is `/<service>/<method>`.
        match request.uri().path().split('/').nth(1) {
            Some(WorkServer::<WorkService>::NAME) => self.work.call(request),
            _ => self.feed.call(request),
        }
    }
}

impl ScriptedFeed {
    /// Listens on a free loopback port.
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));

        let (new_streams, streams) = mpsc::unbounded_channel();
        let (new_submissions, submissions) = mpsc::unbounded_channel();
        let (new_requests, relayed_requests) = mpsc::unbounded_channel();
        let work = WorkService { submissions: new_submissions, relayed_requests: new_requests };
        let service = Services {
            feed: FeedServer::new(FeedService { new_streams }),
            work: WorkServer::new(work).max_decoding_message_size(MAX_WORK_MESSAGE_BYTES),
        };
        let mut server = JoinSet::new();
        server.spawn(async {
            _ = Server::builder().serve_with_incoming(service, incoming).await;
        });
        Ok(Self { address, streams, submissions, relayed_requests, _server: server })
    }

    /// What to give a router as its feed.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The next router to connect.
    pub async fn accept(&mut self) -> Option<Stream> {
        self.streams.recv().await
    }

    /// The next asynchronous call that a router submits.
    pub async fn submission(&mut self) -> Option<WorkCall<Submission>> {
        self.submissions.recv().await
    }

    /// The next request to the API that a router relays.
    pub async fn relayed_request(&mut self) -> Option<WorkCall<WorkRequest>> {
        self.relayed_requests.recv().await
    }
}

impl Stream {
    /// Sends one update.
    pub fn send(&mut self, part: Part, changes: impl IntoIterator<Item = Kind>) {
        let changes = changes.into_iter().map(Change::from).collect();
        self.send_update(Update { part: part.into(), changes, ..Update::default() });
    }

    /// Sends an update, with the next number in place of its own.
    pub fn send_update(&mut self, update: Update) {
        self.sequence += 1;
        let update = Update { sequence: self.sequence, ..update };
        // If the router has gone, `report` says so.
        _ = self.updates.send(Ok(update));
    }

    /// The router's next report, or `None` once it has gone. Sends heartbeats while it waits.
    pub async fn report(&mut self) -> Option<Report> {
        loop {
            match tokio::time::timeout(HEARTBEAT / 2, self.reports.message()).await {
                Ok(report) => return report.ok().flatten(),
                Err(_elapsed) => self.send(Part::Delta, []),
            }
        }
    }
}
