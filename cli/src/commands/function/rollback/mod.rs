//! `fissile function rollback`.
//!
//! `revision.rs` gives the function itself the spec of an earlier revision, which `target.rs` chooses, and
//! `package.rs` gives it that revision's code. `alias.rs` instead moves an alias to an earlier version.

mod alias;
mod flags;
mod package;
mod revision;
mod target;

use anyhow::Result;

pub(super) use self::flags::RollbackFlags;
use crate::platform::Context;

pub(super) async fn run(context: &Context, flags: &RollbackFlags) -> Result<()> {
    let platform = context.platform_for_writing().await?;
    match &flags.alias {
        Some(alias) => alias::roll_back(platform, alias, flags).await,
        None => revision::roll_back(platform, flags).await,
    }
}
