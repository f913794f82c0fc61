//! The subcommands of timers, message queue triggers, watches, canaries, recorders and access policies.

use anyhow::Result;
use clap::{Args, Command, Subcommand};
use fissile_resources::Resource;

use super::{edit::ObjectEdit, operations};
use crate::{
    arguments::flags::{DeleteFlags, Destination, GetFlags, ListFlags, WaitFlags},
    platform::Context,
};

/// The flags of a kind that has the standard subcommands. `create` and `update` both take them.
pub(crate) trait StandardKind: Args + ObjectEdit {
    const HELP: StandardHelp;

    /// Gives `create` its required flags and its defaults. In `update` every flag is optional.
    fn configure_create(create: Command) -> Command;

    /// Runs once an object has been created or updated on the platform.
    async fn after_write(_context: &Context, _name: &str) -> Result<()> {
        Ok(())
    }

    async fn wait(context: &Context, flags: WaitFlags) -> Result<()> {
        operations::wait(context, Self::Object::KIND, &flags).await
    }
}

/// The summary of each subcommand, and the rest of the help of `create`.
pub(crate) struct StandardHelp {
    pub(crate) create: &'static str,
    pub(crate) get: &'static str,
    pub(crate) update: &'static str,
    pub(crate) delete: &'static str,
    pub(crate) list: &'static str,
    pub(crate) wait: &'static str,
    pub(crate) name_flag: &'static str,
    pub(crate) examples: &'static str,
}

#[derive(Subcommand)]
pub(crate) enum StandardCommand<K: StandardKind> {
    #[command(about = K::HELP.create, after_help = K::HELP.examples, configure_with(K::configure_create))]
    Create {
        #[arg(long, help = K::HELP.name_flag)]
        name: Option<String>,
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        flags: K,
    },
    #[command(about = K::HELP.get)]
    Get(GetFlags),
    #[command(about = K::HELP.update)]
    Update {
        /// The object's name
        #[arg(long)]
        name: String,
        #[command(flatten)]
        flags: K,
    },
    #[command(about = K::HELP.delete)]
    Delete(DeleteFlags),
    #[command(about = K::HELP.list)]
    List(ListFlags),
    #[command(about = K::HELP.wait)]
    Wait(WaitFlags),
}

impl<K: StandardKind> StandardCommand<K> {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create { name, destination, flags } => {
                let name = operations::name_or_uuid(name);
                let object = operations::new_object(context, &name, &destination).await?;
                operations::create(context, object, &flags, &destination).await?;
                if !destination.is_offline() {
                    K::after_write(context, &name).await?;
                }
                Ok(())
            }
            Self::Get(flags) => operations::get::<K::Object>(context, &flags).await,
            Self::Update { name, flags } => {
                operations::update(context, &name, &flags).await?;
                K::after_write(context, &name).await
            }
            Self::Delete(flags) => operations::delete::<K::Object>(context, &flags).await,
            Self::List(flags) => operations::list::<K::Object>(context, &flags).await,
            Self::Wait(flags) => K::wait(context, flags).await,
        }
    }
}

/// A `#[command]` attribute can only call methods of [`Command`]. This method lets it call a function.
trait ConfigureWith {
    fn configure_with(self, configure: fn(Command) -> Command) -> Command;
}

impl ConfigureWith for Command {
    fn configure_with(self, configure: fn(Command) -> Command) -> Command {
        configure(self)
    }
}
