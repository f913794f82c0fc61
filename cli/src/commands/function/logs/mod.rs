//! `fissile function log`.

mod instances;

use std::time::Duration;

use anyhow::{Result, bail};
use fissile_resources::Function;
use jiff::Timestamp;
use serde::Deserialize;

pub(super) use self::instances::recent;
use crate::{
    insight::Insight,
    objects, output,
    target::{Context, Platform},
};

const DEFAULT_COUNT: u32 = 20;
const FOLLOW_PERIOD: Duration = Duration::from_millis(200);

const EXAMPLES: &str = "\
Examples:
  fissile function logs --name hello --follow
  fissile function logs --name hello --since 1h --until 30m --detail";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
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
    /// How many past lines to show [default: 20, or all with --since]
    #[arg(long = "recordcount", value_name = "N")]
    count: Option<u32>,
    /// Start at this time (2030-01-31T12:00:00Z), or this long ago (15m)
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Timestamp>,
    /// End before this time, or this long ago
    #[arg(long, value_name = "WHEN", value_parser = moment, conflicts_with = "follow")]
    until: Option<Timestamp>,
    /// Only this instance [default: all]
    #[arg(long, visible_alias = "instance", conflicts_with = "all_pods")]
    pod: Option<String>,
    #[arg(long, hide = true)]
    all_pods: bool,
    /// Where to read [default: the daemon, or the pods if it can't be asked]
    #[arg(long, value_enum)]
    dbtype: Option<Place>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Place {
    /// The daemon's memory
    Daemon,
    /// The instances that exist now
    Kubernetes,
    /// The InfluxDB that the daemon forwards to
    Influxdb,
}

struct Line {
    time: Option<Timestamp>,
    pod: String,
    text: String,
}

#[derive(Deserialize)]
struct Page {
    lines: Vec<PageLine>,
    cursor: i64,
}

#[derive(Deserialize)]
struct PageLine {
    time: String,
    instance: String,
    text: String,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = |duration| Timestamp::now().checked_sub(duration).unwrap_or(Timestamp::MIN);
    let parsed = fissile_resources::parse_duration(text).map(ago).or_else(|| text.parse().ok());
    parsed.ok_or("expected a duration such as 15m, or a time with its zone such as 2030-01-31T12:00:00Z")
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let is_stored = self.dbtype == Some(Place::Influxdb);
        anyhow::ensure!(
            !(is_stored && self.follow),
            "InfluxDB can't be followed; leave out --dbtype to follow the daemon"
        );
        let platform = context.platform().await?;
        // A function's logs outlast it.
        let function = objects::read::<Function>(context, &self.name).await;
        let environment = function.as_ref().ok().map(|function| function.spec.environment.name.clone());
        let first = async {
            let mut insight = Insight::connect(platform).await?;
            let page = self.page(&mut insight, platform, &environment, None).await?;
            anyhow::Ok((insight, page))
        };
        let (mut insight, (lines, mut cursor)) = match self.dbtype {
            Some(Place::Kubernetes) => return instances::show(&self, platform, &function?).await,
            Some(_) => first.await?,
            None => match first.await {
                Ok(first) => first,
                Err(error) => {
                    note!(
                        "Showing only the instances that exist now, since the daemon can't be asked: {error:#}"
                    );
                    return instances::show(&self, platform, &function?).await;
                }
            },
        };
        if lines.is_empty() && self.count != Some(0) {
            function?;
            match &self.pod {
                Some(pod) if !self.follow && self.since.or(self.until).is_none() => {
                    bail!("function '{}' has no instance '{pod}' with any output", self.name)
                }
                _ => note!("Function '{}' has no output to show.", self.name),
            }
        }
        self.print_past(lines)?;
        if !self.follow {
            return Ok(());
        }
        loop {
            tokio::time::sleep(FOLLOW_PERIOD).await;
            let lines;
            (lines, cursor) = self.page(&mut insight, platform, &environment, Some(cursor)).await?;
            lines.iter().try_for_each(|line| self.print(line))?;
        }
    }

    fn count(&self) -> Option<u32> {
        self.count.or(self.since.is_none().then_some(DEFAULT_COUNT))
    }

    async fn page(
        &self,
        insight: &mut Insight<'_>,
        platform: &Platform,
        environment: &Option<String>,
        after: Option<i64>,
    ) -> Result<(Vec<Line>, i64)> {
        let micros = |time: Timestamp| time.as_microsecond().to_string();
        let parameters = [
            ("namespace", Some(platform.namespace.clone())),
            ("environment", environment.clone()),
            ("instance", self.pod.clone()),
            ("since", self.since.map(micros)),
            ("until", self.until.map(micros)),
            ("tail", self.count().filter(|_| after.is_none()).map(|count| count.to_string())),
            ("after", after.map(|cursor| cursor.to_string())),
            ("influxdb", Some((self.dbtype == Some(Place::Influxdb)).to_string())),
        ];
        let page: Page = insight.get(&["functions", &self.name, "logs"], &parameters).await?;
        let line = |PageLine { time, instance, text }| Line { time: time.parse().ok(), pod: instance, text };
        Ok((page.lines.into_iter().map(line).collect(), page.cursor))
    }

    fn print_past(&self, mut lines: Vec<Line>) -> Result<()> {
        if self.reverse {
            lines.reverse();
        }
        lines.iter().try_for_each(|line| self.print(line))
    }

    fn print(&self, Line { time, pod, text }: &Line) -> Result<()> {
        match (self.detail, time) {
            (true, Some(time)) => output::text(&format!("{time:.3} {pod} {text}")),
            (true, None) => output::text(&format!("- {pod} {text}")),
            (false, _) => output::text(text),
        }
    }
}
