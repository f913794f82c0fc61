//! The rules of the kinds that have few.

use super::{check::Check, durable, pod, reference::function_ref};
use crate::kinds::METHODS;
use crate::{
    Archive, CanaryConfig, ConfigMap, Environment, KubernetesWatchTrigger, MessageQueueTrigger, Package,
    Recorder, Secret, TimeTrigger, TopicReference,
};

const MAX_DATA_BYTES: usize = 1 << 20;

pub(super) fn environment(check: &mut Check<'_>, environment: &Environment) {
    let spec = &environment.spec;
    check.between("spec.version", spec.version, 1, 3);
    if environment.local_command().is_none() {
        check.required("spec.runtime.image", &spec.runtime.image);
    }
    check.not_negative("spec.poolsize", spec.pool_size);
    check.not_negative("spec.terminationGracePeriod", spec.termination_grace_period.unwrap_or(0));
    let field = "spec.allowedFunctionsPerContainer";
    check.one_of(field, &spec.allowed_functions_per_container, &["single", "infinite"]);
    pod::object(check, "spec.resources", &spec.resources);
    pod::container(check, "spec.runtime.container", &spec.runtime.container);
    pod::podspec(check, "spec.runtime.podspec", &spec.runtime.podspec);
    pod::container(check, "spec.builder.container", &spec.builder.container);
    pod::podspec(check, "spec.builder.podspec", &spec.builder.podspec);
}

pub(super) fn package(check: &mut Check<'_>, package: &Package) {
    let spec = &package.spec;
    let build_status = &package.status.build_status;
    check.reference("spec.environment", &spec.environment.namespace, &spec.environment.name);
    archive(check, "spec.source", &spec.source);
    archive(check, "spec.deployment", &spec.deployment);
    check.that(!spec.source.is_oci(), "spec.source.oci", "is only for the deployment archive");
    check.one_of("status.buildstatus", build_status, &["pending", "running", "succeeded", "failed", "none"]);
}

fn archive(check: &mut Check<'_>, field: &str, archive: &Archive) {
    let at = |key| format!("{field}.{key}");
    check.one_of(&at("type"), &archive.type_, &["literal", "url", "oci"]);
    let forms = [!archive.literal.is_empty(), !archive.url.is_empty(), archive.is_oci()];
    check.that(
        forms.iter().filter(|set| **set).count() <= 1,
        field,
        "may have only one of literal, url and oci",
    );
    match archive.literal_bytes() {
        Ok(bytes) => {
            let message = "may hold at most 256 KiB; upload a larger archive and give its url";
            check.that(bytes.len() <= Archive::MAX_LITERAL_BYTES, &at("literal"), message);
        }
        Err(error) => check.fail(&at("literal"), format!("is not base64: {error}")),
    }
    if archive.is_oci() {
        check.required(&at("oci.image"), archive.oci["image"].as_str().unwrap_or_default());
    }
    let sum = &archive.checksum.sum;
    let is_sha256 = sum.len() == 64 && sum.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    check.one_of(&at("checksum.type"), &archive.checksum.type_, &["sha256"]);
    check.that(sum.is_empty() || is_sha256, &at("checksum.sum"), "must be 64 lower-case hex digits");
}

pub(super) fn time_trigger(check: &mut Check<'_>, trigger: &TimeTrigger) {
    match trigger.spec.cron.parse::<crate::Schedule>() {
        Ok(_) => {}
        Err(_) if trigger.spec.cron.trim().is_empty() => check.fail("spec.cron", "is required"),
        Err(error) => check.fail("spec.cron", error.to_string()),
    }
    let path = trigger.spec.subpath.split('?').next().unwrap_or_default();
    check.that(
        path.split('/').all(|segment| segment != ".."),
        "spec.subpath",
        "must not hold a '..' segment",
    );
    check.one_of("spec.method", &trigger.spec.method, &METHODS);
    if let Some(retry) = &trigger.spec.retry {
        durable::retry(check, "spec.retry", retry);
    }
    function_ref(check, &trigger.spec.function_ref, &["name", "workflow"]);
}

pub(super) fn message_queue_trigger(check: &mut Check<'_>, trigger: &MessageQueueTrigger) {
    let spec = &trigger.spec;
    function_ref(check, &spec.function_ref, &["name", "workflow"]);
    check.required("spec.topic", &spec.topic);
    for (field, topic) in [("spec.respTopic", &spec.response_topic), ("spec.errorTopic", &spec.error_topic)] {
        check.that(
            topic.is_empty() || *topic != spec.topic,
            field,
            "must differ from the topic, or messages loop",
        );
    }
    if spec.message_queue_type == TopicReference::STATESTORE {
        durable::topic_trigger(check, spec);
    }
    check.one_of("spec.mqtkind", &spec.mqt_kind, &["fission", "keda"]);
    check.not_negative("spec.maxRetries", spec.max_retries);
    pod::podspec(check, "spec.podspec", &spec.podspec);
}

pub(super) fn watch_trigger(check: &mut Check<'_>, trigger: &KubernetesWatchTrigger) {
    let spec = &trigger.spec;
    check.own_namespace("spec.namespace", &spec.namespace);
    check.required("spec.type", &spec.type_);
    check.one_of(
        "spec.type",
        &spec.type_.to_lowercase(),
        &["pod", "service", "replicationcontroller", "job"],
    );
    check.labels("spec.labelselector", &spec.label_selector);
    function_ref(check, &spec.function_ref, &["name", "workflow"]);
}

pub(super) fn canary(check: &mut Check<'_>, canary: &CanaryConfig) {
    let spec = &canary.spec;
    check.name("spec.trigger", &spec.trigger);
    check.name("spec.newfunction", &spec.new_function);
    check.name("spec.oldfunction", &spec.old_function);
    let differ = spec.new_function.is_empty() || spec.new_function != spec.old_function;
    check.that(differ, "spec.newfunction", "must differ from the old function");
    check.between("spec.weightincrement", spec.weight_increment, 0, 100);
    check.between("spec.failurethreshold", spec.failure_threshold, 0, 100);
    check.duration("spec.duration", &spec.duration);
    check.not_negative("spec.minimumCalls", spec.minimum_calls);
    check.duration("spec.maxLatency", &spec.max_latency);
    check.one_of("spec.failureType", &spec.failure_type, &["status-code"]);
}

pub(super) fn recorder(check: &mut Check<'_>, recorder: &Recorder) {
    let spec = &recorder.spec;
    if spec.triggers.is_empty() || !spec.function.is_empty() {
        check.name("spec.function", &spec.function);
    }
    for (at, trigger) in spec.triggers.iter().enumerate() {
        check.subdomain(&format!("spec.triggers[{at}]"), trigger);
    }
}

pub(super) fn secret(check: &mut Check<'_>, secret: &Secret) {
    data(check, "data", secret.data.iter().flatten().map(|(key, value)| (key, value.0.len())));
    data(check, "stringData", secret.string_data.iter().flatten().map(|(key, value)| (key, value.len())));
}

pub(super) fn config_map(check: &mut Check<'_>, map: &ConfigMap) {
    data(check, "data", map.data.iter().flatten().map(|(key, value)| (key, value.len())));
    data(check, "binaryData", map.binary_data.iter().flatten().map(|(key, value)| (key, value.0.len())));
}

/// Keys become file names.
fn data<'a>(check: &mut Check<'_>, field: &str, sizes: impl Iterator<Item = (&'a String, usize)>) {
    let mut total = 0;
    for (key, size) in sizes {
        let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let holds = is_plain && (1..=253).contains(&key.len()) && key != "." && !key.starts_with("..");
        check.that(
            holds,
            &format!("{field}.{key}"),
            "keys must be file names of letters, digits, '-', '_' and '.'",
        );
        total += size;
    }
    check.that(total <= MAX_DATA_BYTES, field, "may hold at most 1 MiB");
}
