//! The URLs by which packages name stored archives.

use fissile_resources::Archive;
use reqwest::Url;

use crate::Digest;

pub(crate) const PATH: &str = "/v1/archive";

/// The URL that a package records for a stored archive. The host is Fission's default; readers
/// go by the id.
pub fn archive_url(digest: Digest) -> String {
    format!("http://storagesvc.fission{PATH}?id={}", digest.id())
}

/// The stored archive that this refers to, if any.
///
/// The host doesn't matter: clients write the Service's name in any of its forms, or the address
/// that they uploaded to.
pub fn stored_digest(archive: &Archive) -> Option<Digest> {
    Digest::from_id(&storage_id(archive)?)
}

/// The checksum of an archive that Fission's own storage service named. Uploading the same file
/// here makes such a package work with no edit.
pub(crate) fn inherited_digest(archive: &Archive) -> Option<Digest> {
    storage_id(archive)?;
    archive.checksum.sum.parse().ok()
}

fn storage_id(archive: &Archive) -> Option<String> {
    let url = Url::parse(&archive.url).ok().filter(|url| url.path().ends_with(PATH))?;
    url.query_pairs().find(|(key, _)| key == "id").map(|(_, id)| id.into_owned())
}
