//! `fissile spec`: the flags of its subcommands. Most of the work is in `crate::specs`.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::{
    arguments::{flags::OutputFlag, values},
    json,
    objects::conditions,
    output::{self, Format, QuietExit},
    platform::{Context, Platform},
    specs::{
        Applier, ApplyOptions, Change, ChangeReport, Findings, Placement, SpecDirectory, Specs, checks,
        live::{self, OwnedObject},
        references, scaffold, watch,
    },
};

const LIST_COLUMNS: [&str; 5] = ["KIND", "NAME", "NAMESPACE", "READY", "BUILD_STATUS"];

const APPLY_EXAMPLES: &str = "\
Examples:
  fissile spec apply --wait
  fissile spec apply --delete --dry-run
  fissile spec apply --values prod.yaml --set release=1.4
  fissile spec apply --watch";

const DIFF_HELP: &str = "\
The exit status is 0 if nothing would change, 1 if something would, and 2 after an error.

Example:
  fissile spec diff --delete --values prod.yaml";

/// The exit statuses of `spec diff`, which are those of `diff` and `kubectl diff`.
const DIFFERENCES_STATUS: u8 = 1;
const DIFF_ERROR_STATUS: u8 = 2;

#[derive(Subcommand)]
pub(crate) enum SpecCommand {
    /// Start a spec directory. Then add --spec to create commands
    #[command(
        after_help = "Example:\n  fissile spec init\n  fissile env create --spec --name nodejs --image fission/node-env"
    )]
    Init {
        /// The spec directory
        #[arg(long = "specdir", value_name = "DIR", default_value = "specs")]
        directory: PathBuf,
        /// The application's name [default: the project folder's]
        #[arg(long)]
        name: Option<String>,
        /// The id that marks its objects [default: a new UUID]
        #[arg(long = "deployid", value_name = "ID")]
        uid: Option<String>,
    },
    /// Check the files, without a platform
    Validate {
        #[command(flatten)]
        directory: SpecDirectory,
        /// Fail on a warning too
        #[arg(long)]
        strict: bool,
        /// Fission's scripts give this, and it has no effect here
        #[arg(long = "allowconflicts", hide = true)]
        allow_conflicts: bool,
    },
    /// Create and update objects to match the specs
    Apply(ApplyFlags),
    /// Show what `spec apply` would change, as a diff of each object
    #[command(after_help = DIFF_HELP)]
    Diff(PlanFlags),
    /// List the objects that the specs have made
    List {
        #[command(flatten)]
        directory: SpecDirectory,
        /// Those of this id instead
        #[arg(long = "deployid", value_name = "ID")]
        uid: Option<String>,
        #[command(flatten)]
        output: OutputFlag,
    },
    /// Delete the objects that the specs hold and have made
    Destroy {
        #[command(flatten)]
        directory: SpecDirectory,
        /// Also those that they made and no longer hold
        #[arg(short, long)]
        force: bool,
        /// As it was given to `spec apply`
        #[arg(long)]
        force_namespace: bool,
    },
}

// The flags that decide what an apply writes. A doc comment here would become the commands' help.
#[derive(Args)]
pub(crate) struct PlanFlags {
    #[command(flatten)]
    directory: SpecDirectory,
    /// Delete what these specs made earlier and no longer hold
    #[arg(long)]
    delete: bool,
    /// Fail on a warning too
    #[arg(long)]
    strict: bool,
    /// Take over objects that these specs didn't make
    #[arg(long = "allowconflicts")]
    allow_conflicts: bool,
    /// Put every object in the command's namespace, whatever its file says
    #[arg(long)]
    force_namespace: bool,
    /// Label each object with the last commit that changed its file
    #[arg(long = "commitlabel")]
    commit_label: bool,
}

impl PlanFlags {
    fn into_applier(self, platform: &Platform, wait_limit: Option<Duration>) -> Applier<'_> {
        let Self { directory, delete, strict, allow_conflicts, force_namespace, commit_label } = self;
        let options =
            ApplyOptions { delete, wait_limit, strict, allow_conflicts, force_namespace, commit_label };
        Applier { platform, directory, options }
    }
}

#[derive(Args)]
#[command(after_help = APPLY_EXAMPLES)]
pub(crate) struct ApplyFlags {
    #[command(flatten)]
    plan: PlanFlags,
    /// Show the builds' logs, load every function, and fail if a build, a load or an alias does
    #[arg(long)]
    wait: bool,
    /// How long --wait waits
    #[arg(long, value_parser = values::duration, default_value = "1h")]
    timeout: Duration,
    /// Apply again whenever a spec, a values file or a source file changes
    #[arg(long, conflicts_with = "dry_run")]
    watch: bool,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Fission's way to skip validation, which always runs here
    #[arg(long, hide = true, num_args = 0..=1, default_missing_value = "true")]
    validation: Option<bool>,
}

impl SpecCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Init { directory, name, uid } => scaffold::init(&directory, name, uid),
            Self::Validate { directory, strict, .. } => validate(context, &directory, strict),
            Self::Apply(flags) => apply(context, flags).await,
            Self::Diff(flags) => with_diff_status(diff(context, flags).await),
            Self::List { directory, uid, output } => list(context, &directory, uid, output.format).await,
            Self::Destroy { directory, force, force_namespace } => {
                let platform = context.platform_for_writing().await?;
                let placement = Placement { namespace: &platform.namespace, force: force_namespace };
                let specs = directory.read_without_warnings(&placement)?;

                let mut report = ChangeReport::default();
                let outcome = destroy(platform, &specs, force, &mut report).await;
                report.print(outcome)
            }
        }
    }
}

fn validate(context: &Context, directory: &SpecDirectory, strict: bool) -> Result<()> {
    let namespace = context.requested_namespace().unwrap_or_else(|| "default".into());
    let mut findings = Findings::new(strict);
    let specs = directory.read(&Placement { namespace: &namespace, force: false }, &mut findings)?;
    if !findings.has_errors() {
        references::check_offline(&specs, &mut findings);
    }
    checks::check_included_files(&specs, &mut findings);
    findings.report()?;

    say!("DeployUID: {}\nResources:", specs.uid);
    for (kind, count) in specs.counts() {
        say!(" * {count} {}", kind.plural);
    }
    say!("Validation Successful");
    Ok(())
}

async fn apply(context: &Context, flags: ApplyFlags) -> Result<()> {
    if flags.validation == Some(false) {
        warn!("--validation=false has no effect");
    }
    let platform =
        if flags.dry_run { context.platform().await? } else { context.platform_for_writing().await? };
    let applier = flags.plan.into_applier(platform, flags.wait.then_some(flags.timeout));
    if flags.dry_run {
        applier.dry_run().await
    } else if flags.watch {
        watch::keep_applying(&applier).await
    } else {
        applier.apply_once().await
    }
}

/// Returns whether an apply would change anything.
async fn diff(context: &Context, flags: PlanFlags) -> Result<bool> {
    let platform = context.platform().await?;
    flags.into_applier(platform, None).diff().await
}

fn with_diff_status(has_differences: Result<bool>) -> Result<()> {
    let status = match has_differences {
        Ok(false) => return Ok(()),
        Ok(true) => DIFFERENCES_STATUS,
        // Only a difference is written to stdout, so there was one.
        Err(error) if matches!(error.downcast_ref(), Some(QuietExit::StdoutClosed)) => DIFFERENCES_STATUS,
        Err(error) => {
            output::print_error(&error);
            DIFF_ERROR_STATUS
        }
    };
    Err(QuietExit::Status(status).into())
}

async fn list(
    context: &Context,
    directory: &SpecDirectory,
    uid: Option<String>,
    format: Format,
) -> Result<()> {
    let platform = context.platform().await?;
    let specs = match uid {
        Some(uid) => Specs::with_uid(uid),
        None => {
            directory.read_without_warnings(&Placement { namespace: &platform.namespace, force: false })?
        }
    };

    let owned = live::owned(platform, &specs).await?;
    let rows: Vec<_> = owned.iter().map(row).collect();
    let values = owned.into_iter().map(|object| object.value).collect();
    format.print(values, || output::print_table(&LIST_COLUMNS, rows))
}

fn row(OwnedObject { key, value, .. }: &OwnedObject) -> Vec<String> {
    vec![
        key.kind.name.into(),
        key.name.clone(),
        key.namespace.clone(),
        conditions::readiness(&conditions::of_untyped(value)),
        json::text(&value["status"]["buildstatus"]),
    ]
}

/// Deletes what the specs have made, each object before those that it refers to.
async fn destroy(platform: &Platform, specs: &Specs, force: bool, report: &mut ChangeReport) -> Result<()> {
    let in_specs = specs.keys();
    for object in live::owned(platform, specs).await?.into_iter().rev() {
        if object.is_shared() {
            object.note_if_shared();
        } else if force || in_specs.contains(&object.key) {
            live::delete(platform, &object).await?;
            report.record(Change::Deleted, object.key);
        } else {
            warn!(
                "{} '{}' is no longer in the specs; --force deletes it too",
                object.key.kind, object.key.name
            );
        }
    }
    Ok(())
}
