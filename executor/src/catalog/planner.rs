//! Joins an environment or a function with what it refers to, and makes its plan.

use std::path::{Component, Path};
use std::sync::Arc;

use fissile_environments::Runtime;
use fissile_resources::{Environment, ExecutorType, Function, Mount, Resource};

use super::code::Code;
use super::objects::Objects;
use super::provisioning::{self, Now};
use super::{fingerprint, own_variables, policy, workers};
use crate::plan::{OwnVariables, RevisionPlan, ScalingPolicy};
use crate::variables::{Container, Source, Variables};
use crate::{EnvironmentPlan, Fault, Files, Fingerprint, Name, Reason, Sandbox, Workload};

pub(super) struct Planner<'a> {
    pub(super) objects: &'a Objects,
    /// Whether hosts are pods, whose variables the kubelet works out.
    pub(super) on_cluster: bool,
    pub(super) now: Now,
    /// It is unset for a version that no alias or route names, which keeps no instance without requests.
    pub(super) is_in_use: bool,
}

/// A function's secrets or configmaps, laid out as files.
struct MountedFiles {
    files: Files,
    fingerprint: Fingerprint,
}

impl Planner<'_> {
    pub(super) fn environment(&self, environment: Arc<Environment>) -> Arc<EnvironmentPlan> {
        let name = Name::of(&*environment);
        let pod_namespace = self.objects.tenancy.function_namespace(&name.namespace);
        let pod_namespace: Option<Arc<str>> =
            (self.on_cluster && *pod_namespace != *name.namespace).then(|| pod_namespace.into());
        let max_instances = self.max_instances(&name.namespace) as usize;
        let spec = &environment.spec;
        let sandboxed = match environment.annotation(Environment::SANDBOXED) {
            Some(declared) => declared == "true",
            None => Runtime::for_image(&spec.runtime.image).is_some_and(Runtime::is_sandboxed),
        };

        let max_pool_size = policy::max_pool_size(&environment, self.on_cluster);
        let workers = workers::of_environment(&environment);
        let variables = if self.on_cluster {
            Ok(Variables::default())
        } else {
            self.objects.variables(&name, &Container::runtime(&environment, None))
        };
        let faults = [max_pool_size.as_ref().err(), workers.as_ref().err(), variables.as_ref().err()];
        let fault = faults.into_iter().flatten().next().cloned();

        let variables = variables.unwrap_or_default();
        let fingerprint = fingerprint::of_environment(&environment, sandboxed);
        let fingerprint = fingerprint::with_pod_namespace(fingerprint, pod_namespace.as_deref());
        Arc::new(EnvironmentPlan {
            name,
            pod_namespace,
            dedicated: None,
            fingerprint: fingerprint::with_variables(fingerprint, &variables),
            pool_size: (spec.effective_pool_size() as usize).min(max_instances),
            max_pool_size: max_pool_size.unwrap_or(0).min(max_instances),
            fault,
            shared: sandboxed || spec.is_infinite(),
            sandboxed,
            bundled: self.runs_bundled_runtime(&environment),
            variables,
            resource: environment,
        })
    }

    /// The plan of a revision whose instances run on its environment's hosts.
    pub(super) fn function(
        &self,
        name: &Name,
        function: &Arc<Function>,
        code: Result<Code, Fault>,
    ) -> RevisionPlan {
        let environment = self.environment_of(name, function);
        let mut policy = self.policy(function, environment.as_deref());
        // On one machine every instance is a fork already, so workers would add nothing.
        if self.on_cluster {
            workers::apply(&mut policy, function, environment.as_deref());
        }
        RevisionPlan {
            revision: None,
            routing: policy::routing(name, function, &policy, environment.as_deref()),
            workload: self.workload(name, function, &policy, environment, code).map(Arc::new),
            policy,
        }
    }

    pub(super) fn policy(&self, function: &Function, environment: Option<&EnvironmentPlan>) -> ScalingPolicy {
        let mut policy = policy::policy(function, environment);
        if self.is_in_use {
            policy.provisioning = provisioning::plan(function, self.now);
        } else {
            policy.min = 0;
            policy.retain = 0;
        }
        // On a cluster, these two set the replicas of a function's own Deployment.
        policy.max = policy.max.min(self.max_instances(function.namespace()));
        policy.min = policy.min.min(self.max_instances(function.namespace()));
        policy
    }

    /// The namespace's quota. No one pool or function may be larger.
    fn max_instances(&self, namespace: &str) -> u32 {
        self.objects.tenancy.tenant(namespace).and_then(|tenant| tenant.max_instances).unwrap_or(u32::MAX)
    }

    pub(super) fn environment_of(&self, name: &Name, function: &Function) -> Option<Arc<EnvironmentPlan>> {
        self.objects.environments.get(&name.sibling(&function.spec.environment.name)).cloned()
    }

    /// All that an instance of the function is loaded with, or the first reason why none can be.
    pub(super) fn workload(
        &self,
        name: &Name,
        function: &Arc<Function>,
        policy: &ScalingPolicy,
        environment: Option<Arc<EnvironmentPlan>>,
        code: Result<Code, Fault>,
    ) -> Result<Workload, Fault> {
        let spec = &function.spec;
        self.check_executor(function)?;
        let Some(environment) = environment else {
            let message = format!("environment {:?} not found", spec.environment.name);
            return Err(Fault::new(Reason::EnvironmentNotFound, message));
        };
        // The policy has these values already. This only reports a bad annotation.
        workers::count(function, &environment)?;
        policy::stream_drain_timeout(function)?;

        let code = code?;
        let secrets = self.mount(name, Source::Secret, &spec.secrets)?;
        let configs = self.mount(name, Source::ConfigMap, &spec.configmaps)?;
        let variables = own_variables::resolve(self.objects, name, function, &environment, self.on_cluster)?;
        let sandbox = self.sandbox(name, function, &environment)?;
        let http2 = crate::plan::speaks_http2(function, &environment.resource);

        let mut fingerprint = fingerprint::of_instance(&fingerprint::InstanceInputs {
            function,
            policy,
            http2,
            entry_point: &spec.package.function_name,
            sandbox: sandbox.as_ref(),
            environment: environment.fingerprint,
            code: code.fingerprint,
            secrets: secrets.fingerprint,
            configs: configs.fingerprint,
        });
        if let Some(OwnVariables::AtStart(variables) | OwnVariables::AtLoad(variables)) = &variables {
            fingerprint = fingerprint::with_variables(fingerprint, variables);
        }

        Ok(Workload {
            name: name.clone(),
            version: name.qualifier().map(Into::into),
            fingerprint,
            function: function.clone(),
            http2,
            environment,
            package: code.package,
            archive: code.fingerprint,
            entry_point: spec.package.function_name.clone(),
            secrets: secrets.files,
            configs: configs.files,
            sandbox,
            workers: policy.workers,
            request_limit: policy::request_limit(policy),
            variables,
        })
    }

    /// On one machine our runtimes stand in for Fission's images. A cluster runs the image itself.
    fn runs_bundled_runtime(&self, environment: &Environment) -> bool {
        let image = &environment.spec.runtime.image;
        let runs_ours = if self.on_cluster {
            let organisation = image.rsplit('/').nth(1);
            organisation == Some("fissile")
        } else {
            environment.local_command().is_none()
        };
        runs_ours && Runtime::for_image(image).is_some()
    }

    /// Checks that this platform has the function's executor, and that its scaling target can be read.
    fn check_executor(&self, function: &Function) -> Result<(), Fault> {
        match function.spec.executor() {
            ExecutorType::Poolmgr => Ok(()),
            ExecutorType::Container if !self.on_cluster => {
                let message =
                    "container functions need Kubernetes: this platform runs local processes, not images";
                Err(Fault::new(Reason::Unsupported, message))
            }
            ExecutorType::Newdeploy | ExecutorType::Container => policy::target(function).map(drop),
        }
    }

    /// The digests of the secrets and configmaps that the kubelet makes variables of in a function's own pods.
    pub(super) fn variable_sources(&self, name: &Name, function: &Function) -> Vec<Fingerprint> {
        let blank_environment = Environment::named(function.namespace(), &function.spec.environment.name);
        let container = Container::runtime(&blank_environment, Some(function));
        let found = container.references().into_iter();
        let found = found.filter_map(|(source, object)| self.objects.source(source, &name.sibling(object)));
        found.map(|data| data.fingerprint).collect()
    }

    /// The function's limits and variables, if its runtime sandboxes it.
    fn sandbox(
        &self,
        name: &Name,
        function: &Function,
        environment: &EnvironmentPlan,
    ) -> Result<Option<Sandbox>, Fault> {
        if !environment.sandboxed {
            return Ok(None);
        }
        let container = Container::runtime(&environment.resource, Some(function)).without_pod_fields();
        let variables = self.objects.variables(name, &container)?;
        Sandbox::new(function, &variables, policy::longest_request(function)).map(Some)
    }

    fn mount(&self, function: &Name, source: Source, mounts: &[Mount]) -> Result<MountedFiles, Fault> {
        let mut files = Files::new();
        let mut folders = Vec::new();
        for mount in mounts {
            let name = &mount.name;
            let Some(data) = self.objects.source(source, &function.sibling(name)) else {
                return Err(source.not_found(name));
            };
            let folder = mount.folder(&function.namespace);
            for (key, value) in &data.entries {
                let path = format!("{folder}/{key}");
                // Validation refuses these, but a cluster's objects may not have been through it.
                if !stays_inside(Path::new(&path)) {
                    let message =
                        format!("{source} {name:?} would be written outside its folder, at {path:?}");
                    return Err(Fault::new(Reason::Unsupported, message));
                }
                files.insert(path, value.clone());
            }
            folders.push((folder, data.fingerprint));
        }
        Ok(MountedFiles { files, fingerprint: fingerprint::of_mounts(folders) })
    }
}

/// Whether a path is relative and has no `..`.
fn stays_inside(path: &Path) -> bool {
    path.components().all(|component| matches!(component, Component::Normal(_) | Component::CurDir))
}
