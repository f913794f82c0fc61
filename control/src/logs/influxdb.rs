//! Sends logs to InfluxDB and reads them back, by its 1.x API.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use fissile_executor::Name;
use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::filter::LogFilter;
use super::line::{LogOwner, StoredLine};

/// While InfluxDB is away, this much waits beside the batch that is being tried. The rest is dropped.
const MAX_QUEUED_BYTES: usize = 8 << 20;
const MAX_LINES_READ: usize = 100_000;
const MAX_RESPONSE_BYTES: usize = 16 << 20;
const MAX_RECENT_TIMES: usize = 16_384;
/// How long a line waits for others to share its write.
const BATCH_DELAY: Duration = Duration::from_millis(250);
const WRITE_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(1)).without_max_times();
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct InfluxDb {
    client: Client,
    /// Ends with a slash.
    server: Url,
    database: String,
    /// The lines that wait for the next write, in InfluxDB's line protocol.
    queued: Mutex<String>,
    has_queued: Notify,
    /// The latest times that lines were given, in nanoseconds.
    recent_times: Mutex<BTreeSet<i128>>,
}

struct InfluxResponse {
    status: StatusCode,
    body: String,
}

impl InfluxDb {
    pub(crate) fn new(url: &str) -> Result<Self, String> {
        let (server, database) =
            split_url(url).ok_or("expected a URL such as http://localhost:8086/fissile")?;

        let mut client = fissile_storage::http_client().timeout(REQUEST_TIMEOUT);
        // A plain server must work in an image that has no trust store.
        if server.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        Ok(Self {
            client: client.build().map_err(|error| error.to_string())?,
            server,
            database: database.into(),
            queued: Mutex::default(),
            has_queued: Notify::new(),
            recent_times: Mutex::default(),
        })
    }

    /// The first time from `wanted` on that no recent line has. InfluxDB keeps one point for each time
    /// and set of tags, and all of a function's hosts have the same tags.
    pub(super) fn unique_time(&self, wanted: Timestamp) -> Timestamp {
        let mut recent_times = self.recent_times.lock();
        let mut nanoseconds = wanted.as_nanosecond();
        while !recent_times.insert(nanoseconds) {
            nanoseconds += 1;
        }
        if recent_times.len() > MAX_RECENT_TIMES {
            recent_times.pop_first();
        }
        Timestamp::from_nanosecond(nanoseconds).unwrap_or(wanted)
    }

    pub(super) fn queue(&self, owner: &LogOwner, line: &StoredLine) {
        let mut queued = self.queued.lock();
        if queued.len() >= MAX_QUEUED_BYTES {
            metrics::counter!("fissile_dropped_records_total", "kind" => "influxdb").increment(1);
            return;
        }

        let (tag, owner_name) = owner_tag(owner);
        let namespace = sanitize_name(&owner_name.namespace);
        let name = sanitize_name(&owner_name.name);
        let host = sanitize_name(&line.host);
        let text = line.text.replace('\\', "\\\\").replace('"', "\\\"");
        let time = line.time.as_nanosecond();
        let version_field = match &line.version {
            Some(version) => format!(",version=\"{}\"", sanitize_name(version)),
            None => String::new(),
        };
        // The host is a field, because InfluxDB refuses a tag's values past 100,000.
        _ = writeln!(
            queued,
            "log,{tag}={name},namespace={namespace} instance=\"{host}\",text=\"{text}\"{version_field} {time}"
        );
        self.has_queued.notify_one();
    }

    /// Writes what is queued, in batches. A batch is retried until InfluxDB takes or refuses it.
    pub(super) async fn forward_forever(&self) {
        loop {
            self.has_queued.notified().await;
            tokio::time::sleep(BATCH_DELAY).await;
            let batch = Bytes::from(std::mem::take(&mut *self.queued.lock()));

            let mut has_warned = false;
            let warn_once = |error: &String, _: Duration| {
                if !has_warned {
                    tracing::warn!("can't forward logs to InfluxDB: {error:?}");
                }
                has_warned = true;
            };
            let write = || self.write(batch.clone());
            _ = write.retry(WRITE_RETRIES).notify(warn_once).await;
        }
    }

    /// An error means that the batch is worth another try.
    async fn write(&self, batch: Bytes) -> Result<(), String> {
        let InfluxResponse { status, body } = send(self.request("write").body(batch)).await?;
        match status {
            _ if status.is_success() => Ok(()),
            // Another try would be refused too.
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => {
                tracing::warn!("InfluxDB refused some logs: {body:?}");
                Ok(())
            }
            StatusCode::NOT_FOUND => {
                self.query(&format!("CREATE DATABASE \"{}\"", self.database), &json!({})).await?;
                Err(format!("it had no database {}, which has been made", self.database))
            }
            _ => Err(format!("{status}: {body}")),
        }
    }

    /// The owners' lines, newest first. All the owners are of one namespace.
    pub(super) async fn read(
        &self,
        owners: &[LogOwner],
        filter: &LogFilter,
    ) -> Result<Vec<StoredLine>, String> {
        // Names reach InfluxDB as bound parameters, never as part of the statement.
        let mut parameters = json!({"instance": filter.host.as_deref().unwrap_or("")});
        let mut owner_conditions = Vec::new();
        for (tag, name) in owners.iter().map(owner_tag) {
            if !name.name.is_empty() {
                parameters[tag] = (*name.name).into();
                parameters["namespace"] = (*name.namespace).into();
                owner_conditions.push(format!("\"{tag}\" = ${tag}"));
            }
        }

        let mut condition = format!("({})", owner_conditions.join(" OR "));
        let mut version_conditions = Vec::new();
        for (index, version) in filter.versions().enumerate() {
            parameters[format!("version{index}")] = version.into();
            version_conditions.push(format!("\"version\" = $version{index}"));
        }
        if !version_conditions.is_empty() {
            condition += &format!(" AND ({})", version_conditions.join(" OR "));
        }

        let statement = select_statement(&condition, filter);
        let result = self.query(&statement, &parameters).await?;
        let rows = result["series"][0]["values"].as_array().into_iter().flatten();
        Ok(rows.filter_map(line_from_row).collect())
    }

    /// The result of one statement.
    async fn query(&self, statement: &str, parameters: &Value) -> Result<Value, String> {
        let query_string = [("q", statement), ("params", &parameters.to_string()), ("epoch", "ns")];
        let InfluxResponse { status, body } = send(self.request("query").query(&query_string)).await?;
        let mut parsed: Value = serde_json::from_str(&body).unwrap_or_default();
        match parsed.pointer_mut("/results/0").map(Value::take) {
            Some(result) if result["error"].is_null() => Ok(result),
            _ => Err(format!("InfluxDB answered {status}: {}", body.trim())),
        }
    }

    fn request(&self, path: &str) -> RequestBuilder {
        let request = self.client.post(format!("{}{path}", self.server)).query(&[("db", &self.database)]);
        match std::env::var("INFLUXDB_USERNAME") {
            Ok(user) => request.basic_auth(user, std::env::var("INFLUXDB_PASSWORD").ok()),
            Err(_) => request,
        }
    }
}

/// The server and the database of `http://HOST:PORT/DATABASE`.
fn split_url(url: &str) -> Option<(Url, &str)> {
    let (server, database) = url.trim_end_matches('/').rsplit_once('/')?;
    let server = Url::parse(&format!("{server}/")).ok()?;
    let is_http = matches!(server.scheme(), "http" | "https");
    // The database's name becomes part of a `CREATE DATABASE` statement.
    let is_plain_name = database.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    (is_http && is_plain_name).then_some((server, database))
}

fn select_statement(owner_condition: &str, filter: &LogFilter) -> String {
    // Version 0.1.0 stored the host as a tag, so both the tag and the field are read.
    let host_condition = match filter.host {
        Some(_) => " AND (\"instance\"::field = $instance OR \"instance\"::tag = $instance)",
        None => "",
    };
    let since = to_nanoseconds(filter.since.unwrap_or(0));
    let until = to_nanoseconds(filter.until.unwrap_or(i64::MAX));
    let limit = filter.tail.unwrap_or(MAX_LINES_READ).clamp(1, MAX_LINES_READ);
    format!(
        "SELECT \"instance\"::field, \"instance\"::tag, \"text\" FROM \"log\" \
         WHERE \"namespace\" = $namespace AND {owner_condition}{host_condition} \
         AND time >= {since} AND time < {until} ORDER BY time DESC LIMIT {limit}"
    )
}

/// The result is within the times that InfluxDB takes, which end just short of `i64::MAX`.
fn to_nanoseconds(micros: i64) -> i64 {
    micros.clamp(0, i64::MAX / 1000 - 1) * 1000
}

/// A row has the time, and then the columns of [`select_statement`].
fn line_from_row(row: &Value) -> Option<StoredLine> {
    let [time, host_field, host_tag, text] = row.as_array()?.as_slice() else { return None };
    Some(StoredLine {
        time: Timestamp::from_nanosecond(time.as_i64()?.into()).ok()?,
        host: host_field.as_str().or(host_tag.as_str())?.into(),
        // The statement has chosen the versions, and no reader needs the name.
        version: None,
        text: text.as_str()?.into(),
    })
}

async fn send(request: RequestBuilder) -> Result<InfluxResponse, String> {
    // The URL is left out, because it may hold a password.
    let unreachable = |error: reqwest::Error| {
        format!("can't reach InfluxDB: {}", anyhow::Error::from(error.without_url()).root_cause())
    };
    let mut response = request.send().await.map_err(unreachable)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_RESPONSE_BYTES {
            return Err("InfluxDB has over 16 MiB of such lines; ask for fewer, or a shorter period".into());
        }
    }
    Ok(InfluxResponse { status: response.status(), body: String::from_utf8_lossy(&body).into_owned() })
}

/// The key of the tag that names the owner, and the owner's name.
fn owner_tag(owner: &LogOwner) -> (&'static str, &Name) {
    match owner {
        LogOwner::Function(name) => ("function", name),
        LogOwner::Environment(name) => ("environment", name),
    }
}

/// Leaves a valid name as it is, and keeps any other from breaking out of its tag or field.
fn sanitize_name(name: &str) -> String {
    name.replace(|c: char| !(c.is_ascii_alphanumeric() || c == '-' || c == '.'), "_")
}
