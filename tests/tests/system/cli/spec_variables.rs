//! One spec directory, applied with different values.

use fissile_tests::{Platform, Project, assert_has};
use serde_json::{Value, json};

use super::{mistakes::CONFIG, specs::UP_TO_DATE};

const APP: &str = r#"
kind: Environment
metadata: {name: sh, labels: {release: $(var.release), $(var.stage): "yes"}}
spec:
  poolsize: $(var.pool)
  keeparchive: $(var.keep)
  runtime:
    image: fission/binary-env
    container: {env: [{name: CODE, value: $(var.code)}]}
---
kind: ArchiveUploadSpec
name: code
include: [$(var.stage).sh]
---
kind: Package
metadata: {name: p}
spec: {environment: sh, deployment: {type: url, url: "archive://code"}}
---
kind: Function
metadata: {name: f}
spec: {environment: sh, package: {packageref: {name: p}}}
---
kind: HTTPTrigger
metadata: {name: r}
spec: {method: GET, relativeurl: "/$(var.stage)", functionref: {name: f}}
---
kind: ConfigMap
metadata: {name: c}
data:
  note: $(var.note)
  script: |
    echo ${HOME} $$(var.stage) $(var.stage)
"#;

async fn platform_with(specs: &str) -> Platform {
    let platform = Platform::start().await;
    platform.write("specs/config.yaml", CONFIG);
    platform.write("specs/app.yaml", specs);
    platform
}

async fn listed(platform: &Platform, flags: &str) -> String {
    let objects = platform.json(&format!("spec list {flags}")).await;
    let id = |object: &Value| format!("{}/{}", object["metadata"]["namespace"], object["metadata"]["name"]);
    objects.as_array().unwrap().iter().map(id).collect::<Vec<_>>().join(" ").replace('"', "")
}

#[tokio::test]
async fn values_take_their_fields_types_and_add_no_structure() {
    let platform = platform_with(APP).await;
    platform.write("specs/config.yaml", format!("{CONFIG}variables: {{keep: no, pool: 3, stage: null}}\n"));
    platform.write("prod.sh", "echo $CODE '$(var.stage)'");
    platform.write("specs/values/common.yaml", "pool: 0\nrelease: 1.10\ncode: 1\nkind: unused\n");
    platform.write("specs/values/prod.yaml", "code: 010\nstage: other\n");
    platform.write("specs/values/staging.yaml", "stage: staging\n");
    let flags = "--values specs/values/common.yaml --set stage=prod --values ./specs/values/prod.yaml \
                 --set 'note=a: [b]\nc: $(var.pool)'";

    let applied = platform.run(&format!("spec apply {flags}")).await;
    let warnings: Vec<_> = applied.stderr.lines().filter(|line| line.starts_with("Warning")).collect();
    assert_eq!(warnings, ["Warning: specs/values/common.yaml:4: no spec uses $(var.kind)"]);
    platform.serves("/prod", "010 $(var.stage)\n").await;
    let environment = platform.json("env get --name sh").await;
    assert_eq!(environment["metadata"]["labels"], json!({"release": "1.10", "prod": "yes"}));
    assert_eq!(environment["spec"]["poolsize"].as_i64().unwrap_or(0), 0);
    assert_eq!(
        platform.json("configmap get --name c").await["data"],
        json!({"note": "a: [b]\nc: $(var.pool)", "script": "echo ${HOME} $(var.stage) prod\n"})
    );
    assert_eq!(platform.ok(&format!("spec apply {flags}")).await, UP_TO_DATE);

    platform.ok(&format!("spec apply {flags} --set pool=2 --set keep=true")).await;
    let environment = platform.json("env get --name sh").await;
    assert_eq!(environment["spec"]["poolsize"], 2);
    assert_eq!(environment["spec"]["keeparchive"], true);
}

#[tokio::test]
async fn every_undefined_variable_is_listed_with_its_line() {
    let project = Project::default();
    project.write("specs/config.yaml", CONFIG);
    project.write("specs/app.yaml", format!("{APP}    $(var.stage) $(var.stage)\n    $(var.a b)\n"));
    let errors = project.fails("spec validate").await;
    assert_has(
        &errors,
        &[
            "app.yaml:3: metadata.labels.release: variable \"release\" is undefined",
            "app.yaml:5: spec.poolsize: variable \"pool\" is undefined",
            "app.yaml:32: data.script: variable \"stage\" is undefined",
            "app.yaml:33: data.script: variable \"stage\" is undefined",
            "app.yaml:34: data.script: `$(var.` needs a name",
        ],
    );
    // The heading, a line for each of the ten places that have variables, and the malformed reference.
    assert_eq!(errors.lines().count(), 12, "{errors}");
}

#[tokio::test]
async fn errors_show_no_values() {
    let project = Project::default();
    project.write("specs/config.yaml", CONFIG);
    for (spec, expected) in [
        ("kind: Environment\nspec: {poolsize: $(var.x)}", "must be a whole number"),
        ("kind: ConfigMap\nmetadata: {name: a$(var.x)}", "\"a$(var.x)\" must be"),
        (
            "kind: TimeTrigger\nmetadata: {name: t}\nspec: {cron: $(var.x), functionref: {name: f}}",
            "spec.cron",
        ),
        ("kind: Secret\nmetadata: {name: s}\ndata: {key: $(var.x)}", "data.key"),
        ("kind: Function\nspec: {$(var.x): 1}", "is the name of a field"),
    ] {
        project.write("specs/app.yaml", spec);
        let errors = project.fails("spec validate --set x=Hunter_2!").await;
        assert!(errors.contains(expected) && !errors.contains("Hunter"), "{errors}");
    }
}

#[tokio::test]
async fn code_in_specs_without_variables_is_left_alone() {
    let code = "${HOME} $(VAR) {{ x }} ${{ x }} {id} ${var.region} $(var.Version) $$(var.x) $(var.";
    let data = json!({"code": code, "terraform": "${var.region}"});
    let platform = platform_with(&format!("kind: ConfigMap\nmetadata: {{name: c}}\ndata: {data}")).await;
    platform.ok("spec apply --strict").await;
    assert_eq!(platform.json("configmap get --name c").await["data"], data);

    assert_has(&platform.run("spec apply --set region=eu").await.stderr, &["no spec uses $(var.region)"]);
    assert_has(&platform.fails("spec apply --set Version=1").await, &["app.yaml:3", "add `variables: {}`"]);
    platform.write("specs/config.yaml", format!("{CONFIG}variables: {{}}\n"));
    assert_has(&platform.fails("spec apply").await, &["variable \"Version\" is undefined"]);
}

#[tokio::test]
async fn a_copy_in_another_namespace_is_not_deleted() {
    let environment = "kind: Environment\nmetadata: {name: sh, namespace: $(var.stage)}\n\
                       spec: {poolsize: 0, runtime: {image: fission/binary-env}}";
    let platform = platform_with(environment).await;
    platform.ok("spec apply --set stage=default").await;
    assert_eq!(platform.ok("spec apply --delete --set stage=staging").await, "1 environment created: sh\n");
    assert_eq!(listed(&platform, "--set stage=staging").await, "staging/sh");
    assert_eq!(listed(&platform, "--deployid u1").await, "default/sh staging/sh");

    platform.ok("spec destroy --force --set stage=staging").await;
    assert_eq!(listed(&platform, "--deployid u1").await, "default/sh");
}

#[tokio::test]
async fn copies_in_one_namespace_keep_what_they_share() {
    let shared = "kind: ConfigMap\nmetadata: {name: shared}\n---\n";
    let own = |name: &str| format!("{shared}kind: ConfigMap\nmetadata: {{name: {name}-$(var.stage)}}");
    let platform = platform_with(&own("old")).await;
    platform.ok("spec apply --set stage=prod").await;
    platform.ok("spec apply --set stage=test").await;

    platform.write("specs/app.yaml", own("new"));
    let renamed = platform.ok("spec apply --delete --set stage=test").await;
    assert_eq!(renamed, "1 configmap created: new-test\n1 configmap deleted: old-test\n");
    assert_eq!(platform.ok("spec destroy --force --set stage=test").await, "1 configmap deleted: new-test\n");
    assert_eq!(listed(&platform, "--set stage=prod").await, "default/old-prod default/shared");
    platform.ok("spec destroy --force --set stage=prod").await;
    assert_eq!(listed(&platform, "--deployid u1").await, "");
}

#[tokio::test]
async fn a_watch_follows_the_values_file() {
    let platform = platform_with("kind: ConfigMap\nmetadata: {name: c}\ndata: {a: $(var.a)}").await;
    platform.write("values.yaml", "a: one");
    let watch = platform.spawn("spec apply --watch --values values.yaml");
    watch.prints("1 configmap created").await;
    platform.write("values.yaml", "a: two");
    watch.prints("1 configmap updated").await;
    assert_eq!(platform.json("configmap get --name c").await["data"]["a"], "two");
}

#[tokio::test]
async fn values_files_stay_out_of_archives_unless_they_are_named() {
    let specs = |include: &str| {
        format!(
            "kind: ArchiveUploadSpec\nname: code\ninclude: [{include}]\n---\n\
             kind: Package\nmetadata: {{name: p}}\n\
             spec: {{environment: sh, deployment: {{type: url, url: 'archive://code'}}}}\n---\n\
             kind: Secret\nmetadata: {{name: s}}\nstringData: {{password: $(var.db.password)}}"
        )
    };
    let platform = platform_with(&specs("'app/*'")).await;
    platform.write("app/run", "echo CODE");
    platform.write("app/settings.yaml", "db: {}\nother: SETTING");
    platform.write("app/staging.values", "db.password: STAGING");
    platform.write("app/stages/prod.yaml", "db: {password: PRODUCTION}");
    let apply = "spec apply --values app/staging.values";
    let packed = async || {
        platform.ok("pkg getdeploy --name p -o code.zip").await;
        // Entries are not compressed.
        let zip = String::from_utf8_lossy(&std::fs::read(platform.path("code.zip")).unwrap()).into_owned();
        Vec::from_iter(["CODE", "SETTING", "STAGING", "PRODUCTION"].into_iter().filter(|it| zip.contains(it)))
    };

    let notes = platform.run(apply).await.stderr;
    assert_has(&notes, &["Values files stay out of the archive", "staging.values", "prod.yaml"]);
    assert_eq!(packed().await, ["CODE", "SETTING"]);

    platform.write("specs/app.yaml", specs("'app/*', app/staging.values"));
    platform.ok(apply).await;
    assert_eq!(packed().await, ["CODE", "SETTING", "STAGING"]);

    platform.write("specs/app.yaml", specs("'app/stages/*.yaml'"));
    assert_has(&platform.fails(apply).await, &["the archive would be empty"]);

    platform.write("specs/app.yaml", specs("'app/*'").replace("$(var.db.password)", "x"));
    assert_has(&platform.run(apply).await.stderr, &["packs the values file"]);
    assert_eq!(packed().await, ["CODE", "SETTING", "STAGING", "PRODUCTION"]);
}

/// Specs with a configmap for each of these contents of `metadata`.
fn configmaps(metadata: &[&str]) -> String {
    metadata.iter().map(|fields| format!("---\nkind: ConfigMap\nmetadata: {{{fields}}}\n")).collect()
}

#[tokio::test]
async fn what_was_applied_before_names_had_variables_is_not_deleted() {
    let platform = platform_with(&configmaps(&["name: shop", "name: db"])).await;
    platform.ok("spec apply").await;
    platform.write("specs/app.yaml", configmaps(&["name: shop-$(var.stage)", "name: data-$(var.stage)"]));
    let applied = platform.run("spec apply --delete --set stage=staging").await;
    assert_has(&applied.stderr, &["configmap 'shop' stays", "before they had variables"]);
    platform.ok("spec destroy --force --set stage=staging").await;
    assert_eq!(listed(&platform, "--deployid u1").await, "default/db default/shop");

    // With that copy gone, a name that fits no template is deleted as usual.
    platform.ok("configmap delete --name shop").await;
    assert_has(&platform.ok("spec apply --delete --set stage=staging").await, &["1 configmap deleted: db"]);

    let environment = |namespace: &str| {
        let spec = "{poolsize: 0, runtime: {image: fission/binary-env}}";
        format!("kind: Environment\nmetadata: {{name: sh, namespace: {namespace}}}\nspec: {spec}")
    };
    let platform = platform_with(&environment("prod")).await;
    platform.ok("spec apply").await;
    platform.write("specs/app.yaml", environment("$(var.stage)"));
    assert_eq!(platform.ok("spec apply --delete --set stage=staging").await, "1 environment created: sh\n");
    assert_eq!(listed(&platform, "--deployid u1").await, "prod/sh staging/sh");
}

#[tokio::test]
async fn an_apply_does_not_delete_what_another_copy_shares() {
    let platform = platform_with(&configmaps(&["name: old", "name: shop-$(var.stage)"])).await;
    platform.ok("spec apply --set stage=prod").await;
    platform.write("specs/app.yaml", configmaps(&["name: new", "name: shop-$(var.stage)"]));
    let applied = platform.run("spec apply --delete --set stage=staging").await;
    assert_has(&applied.stderr, &["configmap 'old' stays", "has other values"]);
    assert_eq!(platform.ok("spec diff --delete --set stage=staging").await, "");
    assert_eq!(listed(&platform, "--set stage=prod").await, "default/new default/old default/shop-prod");
}

#[tokio::test]
async fn copies_may_share_an_object_that_another_variable_names() {
    let platform = platform_with(&configmaps(&["name: shop-$(var.stage)", "name: api-$(var.release)"])).await;
    for stage in ["prod", "staging"] {
        platform.ok(&format!("spec apply --set stage={stage} --set release=r1")).await;
    }
    let destroyed = platform.ok("spec destroy --set stage=staging --set release=r1").await;
    assert_eq!(destroyed, "1 configmap deleted: shop-staging\n");
    platform.ok("spec destroy --set stage=prod --set release=r1").await;
    assert_eq!(listed(&platform, "--deployid u1").await, "");
}
