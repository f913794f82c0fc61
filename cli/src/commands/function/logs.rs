//! `fissile function log`.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context as _, Result, ensure};
use fissile_resources::{Environment, Function, Resource};
use futures_util::{
    AsyncBufReadExt, StreamExt, TryStreamExt,
    stream::{self, LocalBoxStream, SelectAll},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::LogParams};

use crate::{
    commands::pods,
    objects,
    output::{self, scalar},
    target::{Context, Platform},
};

const DEFAULT_COUNT: u32 = 20;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fissile function logs --name hello --follow")]
pub(crate) struct Args {
    /// The function's name
    #[arg(long)]
    name: String,
    /// Keep printing, from new instances too
    #[arg(short, long)]
    follow: bool,
    /// Show each line's time and instance
    #[arg(short, long)]
    detail: bool,
    /// Newest first
    #[arg(short, long, conflicts_with = "follow")]
    reverse: bool,
    /// How many past lines to show
    #[arg(long = "recordcount", value_name = "N", default_value_t = DEFAULT_COUNT)]
    count: u32,
    /// Only this instance [default: all]
    #[arg(long, conflicts_with = "all_pods")]
    pod: Option<String>,
    #[arg(long, hide = true)]
    all_pods: bool,
    #[arg(long, hide = true, value_parser = ["kubernetes"])]
    dbtype: Option<String>,
}

/// A container that runs the function.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Source {
    pod: String,
    container: String,
    /// On a sandboxing host, what the function's lines start with. Otherwise empty.
    prefix: String,
}

struct Line {
    time: Option<Timestamp>,
    pod: String,
    text: String,
}

async fn sources(platform: &Platform, function: &Function, only: Option<&str>) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for pod in pods::of_function(platform, function).await? {
        let name = scalar(&pod["metadata"]["name"]);
        if pod["status"]["phase"] != "Pending" && only.is_none_or(|only| only == name) {
            let containers = pod["spec"]["containers"].as_array().into_iter().flatten();
            let containers =
                containers.map(|container| scalar(&container["name"])).filter(|it| it != "fetcher");
            let prefix = match pod["metadata"]["labels"][Environment::SANDBOXED] == "true" {
                true => format!("[{}/{}] ", function.namespace(), function.name()),
                false => String::new(),
            };
            sources.extend(containers.map(|container| Source {
                pod: name.clone(),
                container,
                prefix: prefix.clone(),
            }));
        }
    }
    Ok(sources)
}

impl Source {
    /// Its lines, or none if it has gone since it was listed.
    async fn open(&self, platform: &Platform, params: LogParams) -> Result<LocalBoxStream<'static, Line>> {
        let params = LogParams { container: Some(self.container.clone()), timestamps: true, ..params };
        let pods = Api::<Pod>::namespaced(platform.kube.clone(), &platform.namespace);
        let reader = match pods.log_stream(&self.pod, &params).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 404) => {
                return Ok(stream::empty().boxed());
            }
            opened => Box::pin(opened.with_context(|| format!("can't read the log of {}", self.pod))?),
        };
        let lines = stream::unfold((reader, self.pod.clone()), async |(mut reader, pod)| {
            let mut bytes = Vec::new();
            reader.read_until(b'\n', &mut bytes).await.ok().filter(|read| *read > 0)?;
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim_end_matches(['\r', '\n']);
            let stamped =
                line.split_once(' ').and_then(|(time, text)| Some((Some(time.parse().ok()?), text)));
            let (time, text) = stamped.unwrap_or((None, line));
            Some((Line { time, pod: pod.clone(), text: text.to_owned() }, (reader, pod)))
        });
        let prefix = self.prefix.clone();
        let own = move |line: Line| Some(Line { text: line.text.strip_prefix(&prefix)?.to_owned(), ..line });
        Ok(lines.filter_map(move |line| std::future::ready(own(line))).boxed_local())
    }
}

/// The last lines of each source, merged by time.
async fn history(platform: &Platform, sources: &[Source], count: u32) -> Result<Vec<Line>> {
    let read = async |source: &Source| {
        let params = LogParams {
            tail_lines: source.prefix.is_empty().then_some(count.into()),
            ..LogParams::default()
        };
        anyhow::Ok(source.open(platform, params).await?.collect::<Vec<_>>().await)
    };
    let mut lines: Vec<Line> =
        stream::iter(sources).map(|source| read(source)).buffered(16).try_concat().await?;
    lines.sort_by_key(|line| line.time);
    Ok(lines.split_off(lines.len().saturating_sub(count as usize)))
}

pub(super) async fn recent(platform: &Platform, function: &Function) -> Result<Vec<String>> {
    let lines = history(platform, &sources(platform, function, None).await?, DEFAULT_COUNT).await?;
    Ok(lines.into_iter().map(|line| line.text).collect())
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let (function, platform) = (objects::read(context, &self.name).await?, context.platform().await?);
        let sources = sources(platform, &function, self.pod.as_deref()).await?;
        if let Some(pod) = &self.pod {
            ensure!(!sources.is_empty(), "function '{}' has no instance '{pod}'", self.name);
        }
        if sources.is_empty() {
            note!("Function '{}' has no instance now; one starts when it is called.", self.name);
        }
        // Following needs the newest line's time, even if none is to be shown.
        let mut lines = history(platform, &sources, self.count.max(1)).await?;
        let shown_until = lines.last().and_then(|line| line.time);
        if self.reverse {
            lines.reverse();
        }
        lines.iter().take(self.count as usize).try_for_each(|line| self.print(line))?;
        if self.follow { self.keep_printing(platform, &function, shown_until).await } else { Ok(()) }
    }

    async fn keep_printing(
        &self,
        platform: &Platform,
        function: &Function,
        after: Option<Timestamp>,
    ) -> Result<()> {
        let (mut open, mut lines) = (HashSet::new(), SelectAll::<LocalBoxStream<Line>>::new());
        let mut discovery = tokio::time::interval(Duration::from_millis(500));
        discovery.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        // The API counts whole seconds, so what has been shown comes again and is dropped here.
        let since_time = after.and_then(|time| Timestamp::from_second(time.as_second()).ok());
        loop {
            tokio::select! {
                Some(line) = lines.next() => if line.time.is_none() || line.time > after {
                    self.print(&line)?;
                },
                _ = discovery.tick() => {
                    let current = HashSet::from_iter(sources(platform, function, self.pod.as_deref()).await?);
                    for source in current.difference(&open) {
                        let params = LogParams { follow: true, since_time, ..LogParams::default() };
                        lines.push(Source::open(source, platform, params).await?);
                    }
                    open = current;
                }
            }
        }
    }

    fn print(&self, Line { time, pod, text }: &Line) -> Result<()> {
        match self.detail {
            true => output::text(&format!(
                "{} {pod} {text}",
                time.map_or("-".into(), |time| format!("{time:.3}"))
            )),
            false => output::text(text),
        }
    }
}
