//! Which archives the pruner removes, and when.

use std::{fs::File, time::Duration};

use fissile_resources::{Archive, FunctionRevision, Package, Resource, Store};
use fissile_storage::{
    AccessPolicy, ArchiveStore, Credential, Digest, StorageClient, archive_url, http_client, prune,
    prune_forever, routes,
};
use fissile_test_wait::until_true;
use tempfile::{TempDir, tempdir};

use crate::{files, serve, store::put};

const GRACE: Duration = Duration::from_secs(3600);

struct Platform {
    root: TempDir,
    archives: ArchiveStore,
    resources: Store,
}

impl Platform {
    /// One that has pruned at its start, as a daemon does.
    async fn start() -> Self {
        let root = tempdir().unwrap();
        let archives = ArchiveStore::folder(root.path()).await.unwrap();
        let platform = Self { root, archives, resources: Store::in_memory() };
        platform.prune().await;
        platform
    }

    async fn prune(&self) -> Vec<Digest> {
        prune(&self.archives, &self.resources, GRACE).await.unwrap()
    }

    /// Makes every file older by twice the grace.
    fn age_files(&self) {
        for name in files(self.root.path()) {
            let file = File::open(self.root.path().join(name)).unwrap();
            file.set_modified(file.metadata().unwrap().modified().unwrap() - GRACE * 2).unwrap();
        }
    }

    async fn refer(&self, name: &str, digest: Digest) {
        let mut package = Package::named("default", name);
        package.spec.deployment = Archive::from_url(&archive_url(digest), "");
        self.resources.create(&package).await.unwrap();
    }

    async fn delete(&self, name: &str) {
        self.resources.delete::<Package>("default", name).await.unwrap();
    }
}

#[tokio::test]
async fn an_emptied_resource_store_prunes_only_what_came_after_it() {
    let mut platform = Platform::start().await;
    let marked = put(&platform.archives, "marked").await;
    platform.refer("marked", marked).await;
    platform.prune().await;
    // As all are in a store that no daemon with markers has pruned yet.
    let unmarked = put(&platform.archives, "unmarked").await;
    platform.refer("unmarked", unmarked).await;
    platform.age_files();

    let original = std::mem::replace(&mut platform.resources, Store::in_memory());
    assert_eq!(platform.prune().await, []);
    // The first store's archive is kept even when the second has used it and let it go.
    platform.refer("again", marked).await;
    platform.prune().await;
    platform.delete("again").await;
    platform.prune().await;
    let later = put(&platform.archives, "later").await;
    platform.age_files();
    assert_eq!(platform.prune().await, [later]);

    platform.resources = original;
    assert_eq!(platform.prune().await, []);
    assert_eq!(platform.archives.list().await.unwrap().len(), 2);
}

#[tokio::test]
async fn the_grace_counts_from_the_last_reference_and_leaves_no_marker_behind() {
    let platform = Platform::start().await;
    let empty = files(platform.root.path());
    let digest = put(&platform.archives, "code").await;
    platform.refer("p", digest).await;
    platform.prune().await;
    platform.age_files();
    platform.delete("p").await;
    assert_eq!(platform.prune().await, []);
    assert_eq!(platform.prune().await, []);
    platform.age_files();
    assert_eq!(platform.prune().await, [digest]);
    assert_eq!(files(platform.root.path()), empty);
}

#[tokio::test]
async fn a_package_that_comes_and_goes_between_passes_counts_as_a_reference() {
    let platform = Platform::start().await;
    let digest = put(&platform.archives, "code").await;
    let owners = platform.root.path().join("owners");
    let is_marked = |digest: Digest| files(&owners).iter().any(|name| name.ends_with(&digest.to_string()));
    let mark = async |name: &str, digest| {
        // Again and again, because a package that is in the watch's first listing is left to the pass.
        until_true("the archive's marker", async || {
            platform.refer(name, digest).await;
            tokio::time::sleep(Duration::from_millis(20)).await;
            platform.delete(name).await;
            is_marked(digest)
        })
        .await;
    };
    let passing = async {
        // The first pass may account for this marker, but not for the second.
        mark("first", Digest::of(b"other")).await;
        mark("second", digest).await;
    };
    tokio::select! {
        () = prune_forever(platform.archives.clone(), platform.resources.clone()) => unreachable!(),
        () = passing => {}
    }
    platform.age_files();
    assert_eq!(platform.prune().await, []);
}

#[tokio::test]
async fn a_client_that_finds_an_archive_has_a_grace_in_which_to_refer_to_it() {
    let platform = Platform::start().await;
    let found = put(&platform.archives, "found").await;
    let forgotten = put(&platform.archives, "forgotten").await;
    platform.age_files();
    // Through another daemon, as in a cluster.
    let standby = ArchiveStore::folder(platform.root.path()).await.unwrap();
    let address = serve(routes(standby, AccessPolicy::default().token("token"))).await;
    let http = http_client().no_proxy().build().unwrap();
    let client =
        StorageClient::new(http, &format!("http://{address}"), Credential::Token("token".into())).unwrap();
    client.check(&found.id()).await.unwrap();
    assert_eq!(platform.prune().await, [forgotten]);
}

#[tokio::test]
async fn a_revision_keeps_its_source_and_its_deployment() {
    let platform = Platform::start().await;
    let source = put(&platform.archives, "source").await;
    let deployment = put(&platform.archives, "deployment").await;
    let unused = put(&platform.archives, "unused").await;
    let mut revision = FunctionRevision::named("default", "f-r1");
    let package = revision.spec.package.insert(Default::default());
    package.source = Archive::from_url(&archive_url(source), "");
    package.deployment = Archive::from_url(&archive_url(deployment), "");
    platform.resources.create(&revision).await.unwrap();
    platform.age_files();
    assert_eq!(platform.prune().await, [unused]);

    platform.resources.delete::<FunctionRevision>("default", "f-r1").await.unwrap();
    assert_eq!(platform.prune().await, []);
    platform.age_files();
    assert_eq!(platform.prune().await.len(), 2);
}

#[tokio::test]
async fn a_namespace_that_is_taken_off_the_list_keeps_its_archives() {
    let mut platform = Platform::start().await;
    let whole = platform.resources.clone();
    let listing =
        |namespaces: &[&str]| whole.clone().within(namespaces.iter().map(|&it| it.into()).collect());
    platform.resources = listing(&["default", "other"]);
    let digest = put(&platform.archives, "code").await;
    platform.refer("p", digest).await;
    platform.prune().await;

    platform.resources = listing(&["other"]);
    let unused = put(&platform.archives, "unused").await;
    platform.prune().await;
    platform.age_files();
    assert_eq!(platform.prune().await, [unused]);
    assert_eq!(platform.prune().await, []);

    platform.resources = listing(&["default"]);
    platform.delete("p").await;
    platform.prune().await;
    platform.age_files();
    assert_eq!(platform.prune().await, [digest]);
}
