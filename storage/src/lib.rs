//! Function archives: pack, unpack, keep, serve and prune.
//!
//! - [`ArchiveBuilder`] turns files into an archive, the same bytes every time.
//! - [`ArchiveStore`] keeps archives by checksum, in a folder or on S3.
//! - [`routes`] serves a store as Fission's `/v1/archive`, and [`StorageClient`] calls that.
//! - [`ArchiveLoader`] lays a package's archive out on disk, wherever it is kept.
//! - [`prune`] removes the archives that no package or revision refers to.
//!
//! Nothing here holds an archive in memory, unless it is a package's literal.

mod api;
mod client;
mod digest;
mod error;
mod files;
mod http;
pub mod limits;
mod links;
mod load;
mod merge;
mod pack;
mod prune;
mod search;
mod select;
mod server;
mod spool;
mod store;
mod unpack;
mod url;
mod wrapper;

pub use client::{Credential, StorageClient};
pub use digest::{Digest, ParseDigestError};
pub use error::Error;
pub use http::{http_client, install_crypto};
pub use load::{ArchiveLoader, Layout};
pub use pack::ArchiveFile;
pub use prune::{archive_users, prune, prune_forever};
pub use select::{ArchiveBuilder, Selection, has_env_file_name};
pub use server::{AccessPolicy, routes};
pub use store::{ArchiveInfo, ArchiveStore};
pub use unpack::unzip;
pub use url::{archive_url, stored_digest};
pub use wrapper::{find_wrapper, remove_wrapper};
