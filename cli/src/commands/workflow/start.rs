//! `fissile workflow run`.

use anyhow::Result;
use clap::{Args, builder::NonEmptyStringValueParser};
use fissile_documents::Json;
use fissile_resources::{Resource, Workflow, WorkflowRun};
use fissile_workflows::RunStatus;
use http::Method;
use serde_json::Value;

use super::{
    client::{Run, RunClient, name_of, status_of_object},
    documents,
    progress::Progress,
    wait::{self, WaitFlags},
};
use crate::{
    objects,
    platform::{Context, Platform},
};

const MAX_OBJECT_INPUT_BYTES: usize = 256 << 10;
/// With its ending, a run's name then has at most 63 characters.
const MAX_PREFIX_CHARACTERS: usize = 57;
const RANDOM_CHARACTERS: usize = 5;
const MAX_NAME_ATTEMPTS: u32 = 5;

#[derive(Args)]
pub(crate) struct StartFlags {
    /// The workflow's name
    #[arg(long)]
    name: String,
    /// The run's input: JSON, @FILE, or @- for standard input
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    input: Option<String>,
    /// Start no run if one of the workflow that has this key is still kept
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
    #[command(flatten)]
    wait: WaitFlags,
}

impl StartFlags {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let given_input = self.input.as_deref().filter(|text| !text.is_empty());
        let input = given_input.map(|text| documents::read("--input", text)).transpose()?;
        let platform = context.platform_for_writing().await?;
        let workflow: Workflow = objects::read(platform, &self.name).await?;
        objects::validate(&workflow)?;

        let object_input = input.as_ref().and_then(as_object_input);
        let is_object = self.key.is_none() && object_input.is_some() == input.is_some();
        let (status, is_duplicate) = if is_object {
            (create_object(platform, &workflow, object_input).await?, false)
        } else {
            self.start_through_api(platform, input).await?
        };

        let outcome = if is_duplicate { "was started earlier with this key" } else { "started" };
        let line = format!("workflow run '{}' {outcome}", name_of(&status));
        if !self.wait.wait {
            say!("{line}");
            return Ok(());
        }
        // The run's output is then all that stdout has.
        note!("{line}");
        let run = Run { status, is_stored: !is_object };
        wait::print_result(platform, run, Progress::default(), self.wait.timeout).await
    }

    /// Also says whether the run is an earlier one with the same key.
    async fn start_through_api(&self, platform: &Platform, input: Option<Json>) -> Result<(RunStatus, bool)> {
        let client = RunClient::connect(platform).await?;
        let request = client
            .request(Method::POST, &[])
            .query("namespace", &platform.namespace)
            .query("workflow", &self.name)
            .query_if_given("key", self.key.as_ref())
            .body("application/json", input.map(|input| input.to_string()).unwrap_or_default());
        let answer = request.send().await?;
        Ok((answer.json()?, answer.header("x-fissile-duplicate") == "true"))
    }
}

/// `None` if an object can't hold the input as it is. It takes `null` for no input.
fn as_object_input(input: &Json) -> Option<Value> {
    input
        .to_exact_value()
        .filter(|value| !value.is_null() && value.to_string().len() <= MAX_OBJECT_INPUT_BYTES)
}

async fn create_object(platform: &Platform, workflow: &Workflow, input: Option<Value>) -> Result<RunStatus> {
    let mut object = WorkflowRun::named(&platform.namespace, "");
    object.spec.workflow_ref = workflow.name().to_owned();
    object.spec.workflow_generation = workflow.generation();
    object.spec.input = input;

    let mut attempt = 1;
    loop {
        object.metadata.name = Some(random_name(workflow.name()));
        match platform.store.create(&object).await {
            Err(error) if error.is_already_exists() && attempt < MAX_NAME_ATTEMPTS => attempt += 1,
            created => return status_of_object(&created?),
        }
    }
}

fn random_name(workflow: &str) -> String {
    let prefix: String = workflow.chars().take(MAX_PREFIX_CHARACTERS).collect();
    let ending: String = (0..RANDOM_CHARACTERS).map(|_| fastrand::digit(36)).collect();
    format!("{}-{ending}", prefix.trim_end_matches('.'))
}
