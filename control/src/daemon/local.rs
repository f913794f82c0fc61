//! Builds the parts of a daemon on one machine: the embedded store, its API, and processes as hosts.

use std::path::PathBuf;
use std::sync::Arc;

use fissile_executor::CallAccess;
use fissile_executor::process::{self, HostInfo, Processes};
use fissile_feed_log::FeedLog;
use fissile_resources::Store;
use fissile_storage::{AccessPolicy, ArchiveLoader};
use tokio::sync::mpsc;

use super::leader::LeaderParts;
use super::listeners::{BoundListener, HttpService, Listeners, ProbeListener};
use super::parts::{Leadership, Parts};
use crate::api::{AdmissionService, Api, ProcessPods};
use crate::config::{Config, Options};
use crate::error::Error;
use crate::feed::FeedServer;
use crate::home::{Credentials, Home, PLATFORM_NAMESPACE};
use crate::logs::LogSource;
use crate::tenants::{TenancyOptions, Tenants};
use crate::triggers::TriggerParts;

/// `credentials` are those of the prepared `config.home`.
pub(crate) async fn local_parts(config: Config, credentials: &Credentials) -> Result<Parts, Error> {
    let Config {
        home,
        options,
        feed_listen,
        feed_tls,
        metrics,
        shutdown_grace,
        router_address,
        router_call_url,
    } = config;
    let feed_server = FeedServer::new(feed_tls, &credentials.feed_token, &[&credentials.internal_secret])?;
    let logs = options.new_logs()?;
    let admission = AdmissionService::new(&options.admission).map_err(Error::Admission)?;
    let egress = options.egress.rules();

    // The store's lock keeps a second daemon away from everything else in the folder, so the store
    // is opened before the archives, the backend's folders and the kubeconfig are touched.
    let (tenants, store) = Tenants::new(Store::open(&home.store())?, TenancyOptions::local());
    let work = options.work.open(&home, &store).await?;
    let api_listener = BoundListener::bind("--api-listen", options.api_listen).await?;
    let feed_listener = BoundListener::bind("--feed-listen", feed_listen).await?;
    let probe_listener = ProbeListener::bind(metrics).await?;

    let archives = fissile_storage::ArchiveStore::open(options.archive_store.as_deref(), home.path()).await?;
    let (new_hosts, log_source) = LogSource::processes();
    let loader = ArchiveLoader::from(archives.clone()).with_egress(egress.clone());
    let mut process_config = process_config(&home, &options, loader.clone(), new_hosts);
    process_config.router_address = router_address;
    process_config.calls =
        router_call_url.map(|url| CallAccess::new(url, credentials.internal_secret.as_bytes()));
    let processes = Processes::new(process_config).map_err(|error| Error::File(home.path().into(), error))?;
    let processes = Arc::new(processes);
    let build_backend =
        fissile_builder::LocalBuilds::new(processes.clone(), archives.clone(), loader, store.clone());

    let tls = home.publish_api(api_listener.address)?;
    let api = Api::new(store.clone(), &credentials.token)
        .admission(admission)
        .internal_secret(&credentials.internal_secret)
        .pods(Arc::new(ProcessPods::new(processes.clone())));
    let archive_access =
        AccessPolicy::default().token(&credentials.token).signed(&credentials.internal_secret);

    Ok(Parts {
        leadership: Leadership::Permanent,
        listeners: Listeners {
            feed: feed_listener,
            feed_server,
            http: api_listener,
            http_service: HttpService::ResourceApi { tls, api: Box::new(api) },
            archive_routes: fissile_storage::routes(archives.clone(), archive_access),
            probes: probe_listener,
        },
        leader: LeaderParts {
            tenants,
            egress: egress.clone(),
            feed_log: FeedLog::new(&credentials.feed_token),
            store,
            archives,
            instance_backend: processes,
            build_backend: Arc::new(build_backend),
            build_limits: options.builds.limits(),
            logs,
            log_source,
            recordings: options.new_recordings(),
            cluster_controllers: None,
        },
        triggers: TriggerParts {
            watched_cluster: None,
            platform_namespace: PLATFORM_NAMESPACE.to_owned(),
            internal_secret: credentials.internal_secret.clone(),
            brokers: options.brokers.combined(egress),
        },
        work,
        store_is_embedded: true,
        shutdown_grace,
    })
}

/// The backend sends each host to `new_hosts` once its output belongs to a function or an environment.
fn process_config(
    home: &Home,
    options: &Options,
    loader: ArchiveLoader,
    new_hosts: mpsc::Sender<HostInfo>,
) -> process::Config {
    let mut config = process::Config::new(home.path(), loader);
    config.max_hosts = options.max_instances.map(usize::from);
    config.sandbox = !options.no_sandbox;
    config.images.clone_from(&options.map_image);
    config.shared.clone_from(&options.share);
    config.assigned_hosts = Some(new_hosts);

    // Functions must not read one another's archives, even when those are kept outside the home.
    if let Some(archive_store) = options.archive_store.as_ref().map(PathBuf::from)
        && archive_store.is_dir()
    {
        config.hidden.push(archive_store);
    }
    config
}
