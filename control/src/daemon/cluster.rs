//! Builds the parts of a daemon on Kubernetes: the API server as the store, pods as hosts, and an election.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fissile_executor::{CallAccess, pods};
use fissile_feed_log::FeedLog;
use fissile_resources::Store;
use fissile_storage::{AccessPolicy, ArchiveLoader};

use super::leader::LeaderParts;
use super::listeners::{BoundListener, HttpService, Listeners, ProbeListener};
use super::parts::{Leadership, Parts};
use crate::cluster::{ClusterControllers, ClusterOptions, Election};
use crate::config::Config;
use crate::feed::FeedServer;
use crate::logs::LogSource;
use crate::tenants::Tenants;
use crate::triggers::TriggerParts;

pub(crate) async fn cluster_parts(config: Config, cluster_options: ClusterOptions) -> Result<Parts> {
    let Config { home, options, feed_listen, feed_tls, metrics, shutdown_grace, router_call_url, .. } =
        config;
    ensure!(
        options.admission.admission_url.is_none(),
        "--admission-url is for one machine; give the cluster a ValidatingWebhookConfiguration"
    );
    let feed_token = required_variable("FISSILE_FEED_TOKEN")?;
    let secret = required_variable("FISSION_INTERNAL_AUTH_SECRET")?;
    let old_secret = variable("FISSION_INTERNAL_AUTH_SECRET_OLD").unwrap_or_default();
    let feed_server = FeedServer::new(feed_tls, &feed_token, &[&secret, &old_secret])?;

    fissile_storage::install_crypto();
    let client =
        kube::Client::try_default().await.map_err(|error| anyhow!("can't find the cluster: {error}"))?;
    let platform_namespace = client.default_namespace().to_owned();
    let tenancy = &cluster_options.tenancy;
    tenancy.check()?;
    let pod_namespaces = tenancy.listed_pod_namespaces();
    let mut store = Store::kubernetes(client.clone());
    if let Some(namespaces) = tenancy.listed_namespaces() {
        store = store.within(namespaces);
    }
    let (tenants, store) = Tenants::new(store, tenancy.clone());
    let egress = options.egress.rules();
    let archives = fissile_storage::ArchiveStore::open(options.archive_store.as_deref(), home.path()).await?;

    let work = if cluster_options.no_durable_store {
        options.work.open_in_memory(&store)?
    } else {
        options.work.open(&home, &store).await?
    };

    let loader = ArchiveLoader::from(archives.clone()).with_egress(egress.clone());
    let mut pod_config = pod_config(&cluster_options, &client, loader, &secret)?;
    pod_config.tenancy = tenants.subscribe();
    pod_config.listed_namespaces.clone_from(&pod_namespaces);
    pod_config.calls = router_call_url.map(|url| CallAccess::new(url, secret.as_bytes()));
    let build_backend = fissile_builder::PodBuilds::new(&pod_config, archives.clone())?;
    let instance_backend = pods::Pods::new(pod_config)?;

    let feed_listener = BoundListener::bind("--feed-listen", feed_listen).await?;
    let storage_listener = BoundListener::bind("--storage-listen", cluster_options.storage_listen).await?;
    let probe_listener = ProbeListener::bind(metrics).await?;
    let archive_access = AccessPolicy::default().signed(&secret).signed(&old_secret);

    let identity = variable("POD_NAME").unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let lease_duration = Duration::from_secs(cluster_options.lease_seconds);
    let election = Election::new(client.clone(), &platform_namespace, identity, lease_duration);

    let pod_cache = instance_backend.pod_cache();
    let watch_pods = move || pod_cache.watch();
    let log_source = LogSource::Pods { client: client.clone(), watch_pods: Box::new(watch_pods) };
    let cluster_controllers = ClusterControllers {
        client,
        platform_namespace: platform_namespace.clone(),
        function_peers: cluster_options.function_peer,
        ingress_class: cluster_options.ingress_class,
        pod_namespaces,
    };

    Ok(Parts {
        leadership: Leadership::Elected(Box::new(election)),
        listeners: Listeners {
            feed: feed_listener,
            feed_server,
            http: storage_listener,
            http_service: HttpService::Storage { signing_secrets: vec![secret.clone(), old_secret] },
            archive_routes: fissile_storage::routes(archives.clone(), archive_access),
            probes: probe_listener,
        },
        leader: LeaderParts {
            tenants,
            egress: egress.clone(),
            feed_log: FeedLog::new(&feed_token),
            store: store.clone(),
            archives,
            instance_backend: Arc::new(instance_backend),
            build_backend: Arc::new(build_backend),
            build_limits: options.builds.limits(),
            logs: options.new_logs()?,
            log_source,
            recordings: options.new_recordings(),
            cluster_controllers: Some(cluster_controllers),
        },
        triggers: TriggerParts {
            watched_cluster: Some(store),
            platform_namespace,
            internal_secret: secret,
            brokers: options.brokers.combined(egress),
        },
        work,
        store_is_embedded: false,
        shutdown_grace,
    })
}

/// The settings that function pods and builder pods share.
fn pod_config(
    options: &ClusterOptions,
    client: &kube::Client,
    loader: ArchiveLoader,
    secret: &str,
) -> Result<pods::Config> {
    let fetcher_image = options.fetcher_image.clone().context("--cluster needs --fetcher-image")?;
    let mut config = pods::Config::new(client.clone(), loader, secret, fetcher_image);
    config.fetcher_pull_policy.clone_from(&options.fetcher_pull_policy);
    config.runtime_pull_policy.clone_from(&options.runtime_pull_policy);
    if let Some(resources) = &options.fetcher_resources {
        config.fetcher_resources = resources.clone();
    }
    config.runtime_podspec = options.runtime_podspec.clone().unwrap_or_default();
    config.builder_podspec = options.builder_podspec.clone().unwrap_or_default();
    Ok(config)
}

/// An environment variable. An empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn required_variable(name: &str) -> Result<String> {
    variable(name).with_context(|| format!("--cluster needs the variable {name}"))
}
