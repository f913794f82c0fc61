//! `fissile httptrigger`.

use anyhow::{Context as _, Result, anyhow, ensure};
use clap::{Args, Subcommand};
use fissile_resources::{FunctionReference, HttpTrigger, HttpTriggerSpec, Kind, Resource};

use super::{
    resource::{self, ObjectEdit, TableRow, join_pairs},
    target::TriggerTargetFlags,
};
use crate::{
    arguments::{
        flags::{
            DeleteFlags, Destination, GetFlags, ListFlags, MetadataFlags, Switch, WaitFlags, set_if_given,
        },
        values,
    },
    objects::{self, conditions, policies, route_conflicts::ConflictCheck},
    platform::{Context, Platform},
};

const EXAMPLES: &str = "\
Examples:
  fissile route create --url /hello --function hello
  fissile route create --url '/users/{id:[0-9]+}' --method GET --method PUT --function users
  fissile route create --url /resize --function resize --function-alias prod
  fissile route create --url /orders --workflow order --access staff
  fissile route create --prefix /api --function v1 --weight 90 --function v2 --weight 10";

/// The value of an Ingress flag that removes its setting.
const REMOVE: &str = "-";

#[derive(Subcommand)]
pub(crate) enum RouteCommand {
    /// Create a route
    #[command(after_help = EXAMPLES)]
    Create {
        /// The route's name [default: a UUID]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        flags: RouteFlags,
    },
    /// Show a route
    Get(GetFlags),
    /// Change the settings that are given
    Update {
        /// The route's name
        #[arg(long)]
        name: String,
        #[command(flatten)]
        flags: RouteFlags,
    },
    /// Delete a route, or all the routes to a function
    Delete {
        /// The route's name
        #[arg(long, required_unless_present = "function", conflicts_with = "function")]
        name: Option<String>,
        /// Delete the routes whose only target is this function
        #[arg(long)]
        function: Option<String>,
        /// Succeed if there is no such route
        #[arg(long = "ignorenotfound")]
        ignore_not_found: bool,
    },
    /// List routes
    List {
        /// Only those to this function
        #[arg(long)]
        function: Option<String>,
        /// Only those to this workflow
        #[arg(long, conflicts_with = "function")]
        workflow: Option<String>,
        #[command(flatten)]
        list: ListFlags,
    },
    /// Wait until a route meets a condition
    Wait(WaitFlags),
}

impl RouteCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create { name, destination, flags } => {
                ensure!(flags.matching.has_path(), "give the path with --url or --prefix");
                flags.matching.check_for_new_route()?;
                ensure!(
                    !flags.functions.is_empty() || flags.target.names_workflow(),
                    "give the function with --function, or a workflow with --workflow"
                );
                let route =
                    resource::new_object(context, &resource::name_or_uuid(name), &destination).await?;
                resource::create(context, route, &flags, &destination).await?;
                Ok(())
            }
            Self::Get(flags) => resource::get::<HttpTrigger>(context, &flags).await,
            Self::Update { name, flags } => {
                resource::update(context, &name, &flags).await?;
                Ok(())
            }
            Self::Delete { name: Some(name), ignore_not_found, .. } => {
                resource::delete::<HttpTrigger>(context, &DeleteFlags { name, ignore_not_found }).await
            }
            Self::Delete { function, ignore_not_found, .. } => {
                delete_routes_to(context, &function.unwrap_or_default(), ignore_not_found).await
            }
            Self::List { function, workflow, list } => {
                let mut routes = resource::select(context, &list).await?;
                if let Some(function) = function {
                    routes.retain(|route| calls(route, &function));
                }
                if let Some(workflow) = workflow {
                    routes.retain(|route| {
                        route.spec.function_ref.is_workflow() && route.spec.function_ref.name == workflow
                    });
                }
                resource::print_objects(&routes, list.output.format)
            }
            Self::Wait(flags) => resource::wait(context, Kind::HTTP_TRIGGER, &flags).await,
        }
    }
}

/// Deletes the routes whose only target is `function`.
async fn delete_routes_to(context: &Context, function: &str, ignore_not_found: bool) -> Result<()> {
    let platform = context.platform().await?;
    let mut routes = platform.store.list::<HttpTrigger>(&platform.namespace_query()).await?;
    routes.retain(|route| calls(route, function) && route.spec.function_ref.targets().len() == 1);
    ensure!(ignore_not_found || !routes.is_empty(), "no trigger calls only function '{function}'");

    for route in routes {
        let flags = DeleteFlags { name: route.name().to_owned(), ignore_not_found };
        resource::delete::<HttpTrigger>(context, &flags).await?;
    }
    Ok(())
}

pub(super) fn calls(route: &HttpTrigger, function: &str) -> bool {
    route.spec.function_ref.targets().iter().any(|(name, _weight)| *name == function)
}

/// Which requests a route takes, and from whom. `function create` has these flags too.
#[derive(Args)]
pub(crate) struct MatchFlags {
    /// Route this path, which may hold {name} and {name:regex}
    #[arg(long, value_name = "PATH", conflicts_with = "prefix")]
    url: Option<String>,
    /// Route every path under this one
    #[arg(long, value_name = "PATH")]
    prefix: Option<String>,
    /// A method to route, or ANY for all of them [default: GET; POST for a workflow]
    #[arg(long = "method", value_name = "METHOD", value_delimiter = ',', value_parser = values::route_method)]
    methods: Vec<String>,
    /// The access policy that says who may call the route. In an update, '' removes it
    #[arg(long = "access", value_name = "POLICY")]
    access_policy: Option<String>,
}

impl MatchFlags {
    pub(super) fn has_path(&self) -> bool {
        self.url.is_some() || self.prefix.is_some()
    }

    /// Fails for flags that would leave a new route without the policy that the user means it to have.
    pub(super) fn check_for_new_route(&self) -> Result<()> {
        let Some(policy) = &self.access_policy else { return Ok(()) };
        ensure!(!policy.is_empty(), "--access needs a policy's name");
        ensure!(self.has_path(), "--access is for a route, so it needs --url or --prefix");
        Ok(())
    }

    pub(super) fn apply(&self, spec: &mut HttpTriggerSpec) {
        set_if_given(&mut spec.access_policy, &self.access_policy);
        // A route has a URL or a prefix, so giving one clears the other.
        if self.has_path() {
            spec.relative_url = self.url.as_deref().map(with_leading_slash).unwrap_or_default();
            spec.prefix = self.prefix.as_deref().map(with_leading_slash).unwrap_or_default();
        }
        if !self.methods.is_empty() {
            spec.methods = self.methods.clone();
            spec.method = String::new();
            spec.expand_any_method();
        } else if spec.effective_methods().is_empty() {
            spec.methods = vec!["GET".into()];
        }
    }
}

fn with_leading_slash(path: &str) -> String {
    if path.starts_with('/') { path.to_owned() } else { format!("/{path}") }
}

#[derive(Args)]
pub(crate) struct RouteFlags {
    #[command(flatten)]
    matching: MatchFlags,
    /// The function to call. Give several, each with a --weight, to split the requests
    #[arg(id = "function", long, value_name = "NAME", value_delimiter = ',')]
    functions: Vec<String>,
    /// A function's percentage of the requests
    #[arg(long = "weight", value_name = "WEIGHT", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(i64).range(0..=100), requires = "function", conflicts_with = "workflow")]
    weights: Vec<i64>,
    #[command(flatten)]
    target: TriggerTargetFlags,
    /// Route only the requests for this host
    #[arg(long = "host", value_name = "HOST")]
    hostname: Option<String>,
    /// Leave the prefix in the path that the function sees
    #[arg(long = "keepprefix", value_name = "BOOL", switch())]
    keep_prefix: Option<bool>,
    /// async queues every request and answers 202; '' leaves that to each caller
    #[arg(long, value_name = "MODE", value_parser = ["async", ""])]
    invocation_mode: Option<String>,
    /// In a cluster, make an Ingress for the route
    #[arg(long = "createingress", value_name = "BOOL", switch())]
    create_ingress: Option<bool>,
    /// The Ingress's rule; `-` removes it
    #[arg(long = "ingressrule", value_name = "HOST=PATH")]
    ingress_rule: Option<String>,
    /// An annotation of the Ingress; `-` removes them all
    #[arg(long = "ingressannotation", value_name = "KEY=VALUE")]
    ingress_annotations: Vec<String>,
    /// The secret with the Ingress's certificate; `-` removes it
    #[arg(long = "ingresstls", value_name = "NAME")]
    ingress_tls: Option<String>,
    #[command(flatten)]
    metadata: MetadataFlags,
}

impl RouteFlags {
    /// `None` if no function is given.
    fn function_reference(&self) -> Result<Option<FunctionReference>> {
        match (&self.functions[..], &self.weights[..]) {
            ([], _) => Ok(None),
            ([only], [] | [100]) => Ok(Some(FunctionReference::named(only))),
            (functions, weights) => {
                ensure!(functions.len() == weights.len(), "give one --weight for each --function");
                let weighted_functions = functions.iter().cloned().zip(weights.iter().copied());
                let reference = FunctionReference::weighted(weighted_functions.collect());
                ensure!(reference.weights.len() == functions.len(), "a --function is given twice");
                ensure!(weights.iter().sum::<i64>() == 100, "the weights must add up to 100");
                Ok(Some(reference))
            }
        }
    }

    fn apply_to_ingress(&self, spec: &mut HttpTriggerSpec) -> Result<()> {
        let parse_pair =
            |flag: &str, text: &str| values::pair(text).map_err(|error| anyhow!("{flag} {text}: {error}"));
        set_if_given(&mut spec.create_ingress, &self.create_ingress);

        let ingress = &mut spec.ingress_config;
        match self.ingress_rule.as_deref() {
            None => {}
            Some(REMOVE) => {
                ingress.host.clear();
                ingress.path.clear();
            }
            Some(rule) => (ingress.host, ingress.path) = parse_pair("--ingressrule", rule)?,
        }
        for annotation in &self.ingress_annotations {
            if annotation == REMOVE {
                ingress.annotations.clear();
            } else {
                let (key, value) = parse_pair("--ingressannotation", annotation)?;
                ingress.annotations.insert(key, value);
            }
        }
        match self.ingress_tls.as_deref() {
            None => {}
            Some(REMOVE) => ingress.tls.clear(),
            Some(secret) => ingress.tls = secret.to_owned(),
        }
        Ok(())
    }

    /// Whether the route may take other requests than before, and so conflict with another.
    fn changes_matching(&self) -> bool {
        self.matching.has_path() || !self.matching.methods.is_empty() || self.hostname.is_some()
    }
}

impl ObjectEdit for RouteFlags {
    type Object = HttpTrigger;

    fn apply(&self, route: &mut HttpTrigger) -> Result<()> {
        self.metadata.apply(&mut route.metadata);
        let spec = &mut route.spec;
        // A run's input is the request's body, and a link that is merely followed should start none.
        if self.target.names_workflow() && spec.effective_methods().is_empty() {
            spec.methods = vec!["POST".into()];
        }
        self.matching.apply(spec);
        set_if_given(&mut spec.function_ref, &self.function_reference()?);
        self.target.apply(&mut spec.function_ref)?;
        set_if_given(&mut spec.host, &self.hostname);
        set_if_given(&mut spec.keep_prefix, &self.keep_prefix);
        set_if_given(&mut spec.invocation_mode, &self.invocation_mode);
        self.apply_to_ingress(spec)
    }

    async fn check(&self, platform: &Platform, route: &HttpTrigger) -> Result<()> {
        for function in &self.functions {
            objects::warn_if_missing(platform, Kind::FUNCTION, function).await;
        }
        self.target.warn_if_missing(platform, &route.spec.function_ref).await;
        for warning in policies::open_route_warnings(platform, route).await? {
            warn!("{warning}");
        }
        Ok(())
    }

    /// Deletes the route again if the daemon finds a conflict.
    async fn write_new(&self, context: &Context, route: &HttpTrigger) -> Result<()> {
        let platform = context.platform_for_writing().await?;
        objects::validate(route)?;
        self.check(platform, route).await?;

        let conflict_check = ConflictCheck::begin_without_conflicts(platform, route).await?;
        platform.store.create(route).await?;
        if let Err(error) = conflict_check.confirm_and_warn().await {
            let deleted = platform.store.delete::<HttpTrigger>(route.namespace(), route.name()).await;
            deleted
                .with_context(|| format!("{error:#}; the route was created, and can't be deleted again"))?;
            return Err(error.context("the route was not created"));
        }
        Ok(())
    }

    /// Restores the route's earlier spec if the daemon finds a conflict.
    async fn write_update(
        &self,
        platform: &Platform,
        stored: &HttpTrigger,
        preview: &HttpTrigger,
    ) -> Result<HttpTrigger> {
        let name = stored.name();
        if !self.changes_matching() {
            let conflict_check = match self.matching.access_policy {
                Some(_) => Some(ConflictCheck::begin(platform, vec![preview.clone()]).await?),
                None => None,
            };
            let written = objects::update(platform, name, |route| self.apply(route)).await?;
            // Someone who has just closed a route must not find it open. Nothing undoes this write.
            if let Some(conflict_check) = conflict_check
                && let Err(conflict) = conflict_check.confirm_and_warn().await
            {
                warn!("{conflict:#}");
            }
            return Ok(written);
        }

        let conflict_check = ConflictCheck::begin_without_conflicts(platform, preview).await?;
        let written = objects::update(platform, name, |route| self.apply(route)).await?;
        let Err(error) = conflict_check.confirm_and_warn().await else { return Ok(written) };

        let restore = |route: &mut HttpTrigger| {
            // If someone else has changed the route since our write, their spec stays.
            if route.generation() == written.generation() {
                route.spec = stored.spec.clone();
            }
            Ok(())
        };
        objects::update(platform, name, restore).await?;
        Err(error.context("the route keeps its earlier settings"))
    }
}

impl TableRow for HttpTrigger {
    const NOUN: &str = "trigger";
    const COLUMNS: &[&str] =
        &["METHOD", "URL", "FUNCTION(s)", "INGRESS", "HOST", "PATH", "TLS", "ANNOTATIONS", "READY", "ACCESS"];

    fn cells(&self) -> Vec<String> {
        let spec = &self.spec;
        let ingress = &spec.ingress_config;
        let targets = &spec.function_ref;
        let functions =
            if targets.is_weighted() { join_pairs(&targets.weights, ':') } else { targets.qualified_name() };
        let hostname = if spec.host.is_empty() { &ingress.host } else { &spec.host };
        vec![
            spec.describe_methods(),
            spec.path().to_owned(),
            functions,
            spec.create_ingress.to_string(),
            hostname.clone(),
            ingress.path.clone(),
            ingress.tls.clone(),
            join_pairs(&ingress.annotations, '='),
            conditions::readiness(&self.status.conditions),
            spec.access_policy.clone(),
        ]
    }
}
