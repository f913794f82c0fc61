//! `fissile function test`: calls a function by name, through the router's internal listener.

use std::{io::IsTerminal, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fissile_resources::Function;
use reqwest::{
    Response, StatusCode, Url,
    header::{HeaderName, HeaderValue},
};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::logs::from_pods;
use crate::{
    arguments::values,
    commands::{
        invocation::{self, InvocationId},
        target::{Target, TargetFlags},
    },
    json,
    objects::{self, PollBackoff},
    output,
    platform::{InternalRouter, Platform, WorkClient, WorkRefusal, direct_client, sign},
};

/// How long the router may take to learn of a function that exists.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ERROR_BYTES: usize = 64 << 10;
/// The router sets this if it has no route for a request.
const ROUTE_MISS_HEADER: &str = "x-fission-route-miss";
/// The router sets this on the errors that it makes itself.
const COMPONENT_HEADER: &str = "x-fission-component";
const INVOCATION_ID_HEADER: &str = "x-fission-invocation-id";
const DUPLICATE_HEADER: &str = "x-fissile-duplicate";

const EXAMPLES: &str = "\
Examples:
  fissile function test --name hello -q name=world
  fissile function test --name api --method POST -H 'Content-Type: application/json' -b '{\"a\": 1}'
  fissile function test --name resize --method POST -b cat.jpg --async --wait";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct InvokeFlags {
    /// The function's name
    #[arg(long)]
    name: String,
    #[command(flatten)]
    target: TargetFlags,
    /// The request's method
    #[arg(long, default_value = "GET", value_parser = values::method)]
    method: String,
    /// The request's body
    #[arg(short, long, allow_hyphen_values = true)]
    body: Option<String>,
    /// A request header
    #[arg(short = 'H', long = "header", value_name = "NAME:VALUE", value_parser = parse_header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// A query parameter
    #[arg(short, long, value_name = "KEY=VALUE")]
    query: Vec<String>,
    /// The path that the function sees
    #[arg(long, value_name = "PATH")]
    subpath: Option<String>,
    /// Give up after this long [default: the function's own limits]
    #[arg(short, long, value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Queue the call, and print its id
    #[arg(long = "async")]
    is_async: bool,
    /// With --async, wait until the call has ended, print its reply, and fail if it has failed
    #[arg(long, requires = "is_async")]
    wait: bool,
    /// With --async, run the call after this duration, or at this RFC 3339 time
    #[arg(long, value_name = "WHEN", requires = "is_async")]
    delay: Option<HeaderValue>,
    /// With --async, queue nothing if the function has had a recent call with this key
    #[arg(long, value_name = "KEY", requires = "is_async")]
    dedup_key: Option<HeaderValue>,
}

fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("expected NAME:VALUE")?;
    let name = name.trim().parse()?;
    let value = HeaderValue::from_bytes(value.trim().as_bytes())?;
    Ok((name, value))
}

impl InvokeFlags {
    pub(super) async fn run(self, platform: &Platform) -> Result<()> {
        let function = objects::read(platform, &self.name).await?;
        let target = self.target.resolve(platform, &self.name).await?;
        if self.is_async {
            return self.enqueue(platform, &function, &target).await;
        }
        self.within_timeout(self.call_and_print(platform, &function, &target)).await
    }

    async fn within_timeout<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        // A timeout of 0 means none.
        let Some(limit) = self.timeout.filter(|limit| !limit.is_zero()) else { return call.await };
        match timeout(limit, call).await {
            Ok(outcome) => outcome,
            Err(_elapsed) => bail!("no complete reply within {limit:?}"),
        }
    }

    async fn call_and_print(&self, platform: &Platform, function: &Function, target: &Target) -> Result<()> {
        let mut response = self.send(platform, target).await?;
        if response.status() >= StatusCode::BAD_REQUEST {
            return Err(explain_failure(platform, function, target, response).await);
        }

        let mut ends_with_newline = true;
        while let Some(chunk) = response.chunk().await.context("the reply broke off")? {
            ends_with_newline = chunk.ends_with(b"\n");
            output::print_bytes(&chunk)?;
        }
        // The shell's prompt gets a line of its own, while a file or a pipe gets just the reply.
        if !ends_with_newline && std::io::stdout().is_terminal() {
            say!("");
        }
        Ok(())
    }

    async fn enqueue(&self, platform: &Platform, function: &Function, target: &Target) -> Result<()> {
        let response = self.within_timeout(self.send(platform, target)).await?;
        if response.headers().contains_key(ROUTE_MISS_HEADER) {
            return Err(explain_failure(platform, function, target, response).await);
        }
        let status = response.status();
        let id = response.headers().get(INVOCATION_ID_HEADER).filter(|_| status == StatusCode::ACCEPTED);
        let Some(id) = id else {
            let body = read_start_of_body(response).await;
            let refusal = WorkRefusal::new(status, &body);
            return Err(anyhow!(refusal).context("the call was not queued"));
        };
        let id: InvocationId = id.to_str()?.parse().context("can't read the call's id")?;

        if response.headers().contains_key(DUPLICATE_HEADER) {
            note!("An earlier call has this dedup key, so this is its id, and nothing new is queued");
        }
        let receipt = format!("Accepted (202)\ninvocationId: {id}");
        if !self.wait {
            say!("{receipt}");
            return Ok(());
        }
        note!("{receipt}");
        invocation::wait_for_result(&WorkClient::connect(platform).await?, &id, self.timeout).await
    }

    fn async_headers(&self) -> impl Iterator<Item = (&'static str, HeaderValue)> {
        let headers = [
            ("x-fission-invoke-mode", self.is_async.then(|| HeaderValue::from_static("async"))),
            ("x-fission-dedup-key", self.dedup_key.clone()),
            ("x-fissile-delay", self.delay.clone()),
        ];
        headers.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    /// Sends the request, and again for as long as the router may not have learnt of the function.
    async fn send(&self, platform: &Platform, target: &Target) -> Result<Response> {
        let InternalRouter { url: router_url, signing_key } = platform.internal_router().await?;
        let url = self.url(&router_url, &platform.namespace, &target.qualified_name)?;
        let body = self.body.clone().unwrap_or_default();

        let client = direct_client()?;
        let start = Instant::now();
        let mut backoff = PollBackoff::new();
        loop {
            let mut request = client.request(self.method.parse()?, url.clone()).body(body.clone());
            for (name, value) in &self.headers {
                request = request.header(name, value);
            }
            for (name, value) in self.async_headers() {
                request = request.header(name, value);
            }
            let request = sign(request, signing_key.as_ref(), &self.method, &url, body.as_bytes());
            let response = request.send().await.context("can't reach the router")?;

            // A miss never reached the function, so it is safe to send any request again.
            let is_miss = response.headers().contains_key(ROUTE_MISS_HEADER);
            if !is_miss || start.elapsed() > PROPAGATION_TIMEOUT {
                return Ok(response);
            }
            backoff.sleep().await;
        }
    }

    fn url(&self, router_url: &str, namespace: &str, name: &str) -> Result<Url> {
        let function_url = match namespace {
            "default" => format!("{router_url}/fission-function/{name}"),
            namespace => format!("{router_url}/fission-function/{namespace}/{name}"),
        };
        let mut url = Url::parse(&function_url).with_context(|| format!("{router_url:?} is not a URL"))?;

        if let Some(subpath) = &self.subpath {
            let function_path = url.path().to_owned();
            // Parsing resolves `..`, which could lead the signed request to another function.
            url = Url::parse(&format!("{function_url}/{}", subpath.trim_start_matches('/')))?;
            let rest = url.path().strip_prefix(&function_path);
            let stays_inside = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
            ensure!(stays_inside, "--subpath leads out of the function");
        }

        for parameter in &self.query {
            let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            url.query_pairs_mut().append_pair(key, value);
        }
        Ok(url)
    }
}

/// Says who refused the request or failed, and why.
async fn explain_failure(
    platform: &Platform,
    function: &Function,
    target: &Target,
    response: Response,
) -> anyhow::Error {
    let name = &target.qualified_name;
    let status = response.status();
    let is_miss = response.headers().contains_key(ROUTE_MISS_HEADER);
    let is_from_platform = response.headers().contains_key(COMPONENT_HEADER);
    let body = read_start_of_body(response).await;

    if is_miss && !target.versions.is_empty() {
        return anyhow!("the router doesn't know '{name}'; an alias serves only once its version has loaded");
    }
    if is_miss {
        return anyhow!("the router doesn't know function '{name}'; run `fissile check`");
    }
    if is_from_platform && let Ok(report) = serde_json::from_slice::<Value>(&body) {
        let reason = json::text(&report["reason"]);
        let message = json::text(&report["message"]);
        let text = format!("function '{name}' failed with {status}: {reason}\n{message}");
        return anyhow!("{}", text.trim_end());
    }

    let mut text =
        format!("function '{name}' answered {status}\n{}", String::from_utf8_lossy(&body).trim_end());
    if status == StatusCode::UNAUTHORIZED && body.is_empty() {
        text += "If the router refused the request's signature, set FISSION_INTERNAL_AUTH_SECRET.";
    }
    // The cause of a crash is usually in the log and not in the reply.
    if status.is_server_error()
        && let Ok(lines) = from_pods::last_lines(platform, function, &target.versions).await
        && !lines.is_empty()
    {
        text += &format!("\n\nIts last output:\n{}", lines.join("\n"));
    }
    anyhow!("{}", text.trim_end())
}

/// Enough of a body for a message. One that breaks off gives what has come.
async fn read_start_of_body(mut response: Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body
}
