//! `fissile timetrigger`. `calls.rs` has the commands that ask the daemon.

mod calls;

use anyhow::{Context as _, Result};
use clap::{Args, Command, Subcommand};
use fissile_resources::{Condition, FunctionReference, Kind, Resource, Schedule, TimeTrigger};
use jiff::{Timestamp, tz::TimeZone};

use super::{
    resource::{self, ObjectEdit, StandardCommand, StandardHelp, StandardKind, TableRow},
    target::{TriggerTargetFlags, require_function_or_workflow},
};
use crate::{
    arguments::{
        flags::{GetFlags, MetadataFlags, set_if_given},
        values,
    },
    objects::{self, conditions},
    platform::{Context, Platform},
};

const EXAMPLES: &str = "\
Examples:
  fissile timer create --name poll --function poll --cron '@every 30s'
  fissile timer create --name report --function report --cron 'CRON_TZ=Europe/Paris 0 9 * * mon-fri'
  fissile timer run --name report --wait";

/// The display order of `list`. clap breaks ties by name, so `showschedule` comes right after it.
const LIST_DISPLAY_ORDER: usize = 4;

#[derive(Subcommand)]
pub(crate) enum TimerCommand {
    #[command(flatten)]
    Standard(Box<StandardCommand<TimerFlags>>),
    /// Show when a schedule fires next
    #[command(name = "showschedule", visible_alias = "show", display_order = LIST_DISPLAY_ORDER)]
    ShowSchedule {
        /// The schedule
        #[arg(long, required_unless_present = "name", conflicts_with = "name")]
        cron: Option<String>,
        /// A timer whose schedule to show
        #[arg(long)]
        name: Option<String>,
        /// How many times to show
        #[arg(long = "round", value_name = "ROUND", default_value_t = 1)]
        #[arg(value_parser = clap::value_parser!(u16).range(1..))]
        count: u16,
    },
    /// Call a timer's function now, even if the timer is paused
    Run {
        #[command(flatten)]
        timer: NameFlag,
        /// Wait until the call has ended, and print the function's reply
        #[arg(long)]
        wait: bool,
    },
    /// Skip a timer's ticks until it is resumed
    Pause(NameFlag),
    /// Let a paused timer fire again, from its next tick
    Resume(NameFlag),
    /// Show a timer's last calls, newest first
    History(GetFlags),
}

#[derive(Args)]
pub(crate) struct NameFlag {
    /// The timer's name
    #[arg(long)]
    name: String,
}

impl TimerCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Standard(command) => command.run(context).await,
            Self::ShowSchedule { name: Some(name), count, .. } => show_timer(context, &name, count).await,
            Self::ShowSchedule { cron, count, .. } => {
                let schedule = parse_schedule(&cron.unwrap_or_default())?;
                print_next_invocations(&schedule, Timestamp::now(), count);
                Ok(())
            }
            Self::Run { timer, wait } => calls::run_now(context, &timer.name, wait).await,
            Self::Pause(timer) => set_paused(context, &timer.name, true).await,
            Self::Resume(timer) => set_paused(context, &timer.name, false).await,
            Self::History(flags) => calls::print_history(context, &flags).await,
        }
    }
}

#[derive(Args)]
pub(crate) struct TimerFlags {
    /// The function to call
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    #[command(flatten)]
    target: TriggerTargetFlags,
    /// Five cron fields, six with seconds first, or a form such as `@daily` or `@every 1m`
    #[arg(long)]
    cron: Option<String>,
    /// The request's method [default: POST]
    #[arg(long, value_parser = values::method)]
    method: Option<String>,
    /// The path that the function sees [default: /]
    #[arg(long, value_name = "PATH")]
    subpath: Option<String>,
    /// Try a tick that fails or is interrupted up to this often; with 0, it runs at most once [default: 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..=100))]
    max_attempts: Option<i64>,
    #[command(flatten)]
    metadata: MetadataFlags,
}

impl StandardKind for TimerFlags {
    const HELP: StandardHelp = StandardHelp {
        create: "Create a timer",
        get: "Show a timer",
        update: "Change the settings that are given",
        delete: "Delete a timer",
        list: "List timers",
        wait: "Wait until a timer meets a condition",
        name_flag: "The timer's name [default: a UUID]",
        examples: EXAMPLES,
    };

    fn configure_create(create: Command) -> Command {
        require_function_or_workflow(create).mut_arg("cron", |flag| flag.required(true))
    }

    async fn after_write(context: &Context, name: &str) -> Result<()> {
        show_timer(context, name, 1).await
    }
}

impl ObjectEdit for TimerFlags {
    type Object = TimeTrigger;

    fn apply(&self, timer: &mut TimeTrigger) -> Result<()> {
        self.metadata.apply(&mut timer.metadata);
        let spec = &mut timer.spec;
        set_if_given(&mut spec.function_ref, &self.function.as_deref().map(FunctionReference::named));
        self.target.apply(&mut spec.function_ref)?;
        set_if_given(&mut spec.cron, &self.cron);
        set_if_given(&mut spec.method, &self.method);
        set_if_given(&mut spec.subpath, &self.subpath);
        match self.max_attempts {
            None => {}
            Some(0) => spec.retry = None,
            Some(attempts) => spec.retry.get_or_insert_default().max_attempts = Some(attempts),
        }
        Ok(())
    }

    async fn check(&self, platform: &Platform, timer: &TimeTrigger) -> Result<()> {
        if let Some(function) = &self.function {
            objects::warn_if_missing(platform, Kind::FUNCTION, function).await;
        }
        self.target.warn_if_missing(platform, &timer.spec.function_ref).await;
        Ok(())
    }
}

impl TableRow for TimeTrigger {
    const NOUN: &str = "trigger";
    const COLUMNS: &[&str] = &["CRON", "FUNCTION_NAME", "METHOD", "SUBPATH", "LAST_FIRED", "READY"];

    fn cells(&self) -> Vec<String> {
        let spec = &self.spec;
        let fired = Condition::find(&self.status.conditions, "Fired");
        let last_fired = fired.map(|fired| fired.last_transition_time.clone()).unwrap_or_default();
        let readiness = if spec.paused {
            format!("{} (Paused)", conditions::readiness(&self.status.conditions))
        } else {
            conditions::readiness_with_reason(&self.status.conditions)
        };
        vec![
            spec.cron.clone(),
            spec.function_ref.qualified_name(),
            spec.effective_method().into(),
            spec.effective_subpath().into(),
            last_fired,
            readiness,
        ]
    }
}

async fn set_paused(context: &Context, name: &str, is_paused: bool) -> Result<()> {
    let edit = |timer: &mut TimeTrigger| {
        timer.spec.paused = is_paused;
        Ok(())
    };
    objects::update(context.platform_for_writing().await?, name, edit).await?;
    say!("trigger '{name}' {}", if is_paused { "paused" } else { "resumed" });
    if is_paused { Ok(()) } else { show_timer(context, name, 1).await }
}

fn parse_schedule(cron: &str) -> Result<Schedule> {
    cron.parse().with_context(|| format!("{cron:?} is not a schedule"))
}

async fn show_timer(context: &Context, name: &str, count: u16) -> Result<()> {
    let timer: TimeTrigger = resource::read(context, name).await?;
    // A schedule without a zone runs in the daemon's. The local daemon shares ours, and a pod has UTC.
    let daemon_zone = if context.platform().await?.is_local() { TimeZone::system() } else { TimeZone::UTC };
    let schedule = parse_schedule(&timer.spec.cron)?.or_in(daemon_zone);
    print_next_invocations(&schedule, timer.created().unwrap_or_default(), count);
    if timer.spec.paused {
        warn!("the timer is paused, so it skips its ticks until `fissile timer resume --name {name}`");
    }
    Ok(())
}

/// `@every` schedules count from `created`.
fn print_next_invocations(schedule: &Schedule, created: Timestamp, count: u16) {
    let in_schedule_zone = |time: Timestamp| time.to_zoned(schedule.zone()).strftime("%FT%T%:z").to_string();

    let mut time = Timestamp::now();
    say!("Current time:      {}", in_schedule_zone(time));
    for number in 1..=count {
        let Some(next) = schedule.next_after(time, created) else { break };
        say!("Next {number} invocation: {}", in_schedule_zone(next));
        time = next;
    }
}
