use fissile_tests::{Platform, Project, assert_has};
use serde_json::json;

#[tokio::test]
async fn create_commands_print_and_save_specs_without_a_platform() {
    let project = Project::default();
    project.ok("spec init").await;
    for (command, file, parts) in [
        (
            "tt create --name a --function f --cron @daily",
            "timetrigger-a",
            &["kind: TimeTrigger", "@daily"][..],
        ),
        (
            "mqt create --name a --function f --topic t",
            "mqtrigger-a",
            &["messageQueueType: kafka", "mqtkind: keda"],
        ),
        ("w create --name a --function f --labels app=shop", "kubewatch-a", &["type: pod", "app: shop"]),
        (
            "canary create --name a --httptrigger r --newfn n --oldfn o",
            "canaryconfig-a",
            &["weightincrement: 20"],
        ),
    ] {
        assert_has(&project.ok(&format!("{command} --dry")).await, parts);
        project.ok(&format!("{command} --spec")).await;
        assert_has(&std::fs::read_to_string(project.path(format!("specs/{file}.yaml"))).unwrap(), parts);
    }
}

#[tokio::test]
async fn bad_flags_are_refused_by_name() {
    let project = Project::default();
    for (command, cause) in [
        ("tt create --dry --function f", "--cron"),
        ("tt create --dry --function f --cron '0 25 * * *'", "spec.cron: hour"),
        ("tt create --dry --function f --cron @daily --subpath /../other", "spec.subpath"),
        ("tt showschedule --cron '0 0 31 2 *'", "never fire"),
        ("mqt create --dry --function f --topic t --errortopic t", "spec.errorTopic"),
        ("w create --dry --function f --type node", "spec.type"),
        ("canary create --dry --httptrigger r --newfn f --oldfn f", "spec.newfunction"),
        ("up --broker pigeon=roof", "not supported"),
    ] {
        assert_has(&project.fails(command).await, &[cause]);
    }
}

#[tokio::test]
async fn showschedule_gives_times_in_the_schedules_zone() {
    let shown = Project::default().ok("tt show --cron 'CRON_TZ=Asia/Kolkata 15 9 * * *' --round 3").await;
    assert_eq!(
        shown.lines().filter(|line| line.starts_with("Next") && line.ends_with("T09:15:00+05:30")).count(),
        3
    );
}

#[tokio::test]
async fn an_update_changes_only_what_is_given_and_the_status_says_why_nothing_flows() {
    let platform = Platform::start().await;
    platform.ok("mqt create --name q --function f --mqtype rabbitmq --topic t --maxretries 4 --metadata a=1 --metadata b=2,c=3").await;
    let message = super::reaches(&platform, "mqt get --name q", "Ready", "UnsupportedType").await;
    assert_has(&message, &["rabbitmq"]);
    platform.ok("mqt update --name q --mqtype stan --metadata a=").await;
    super::reaches(&platform, "mqt get --name q", "BindingReady", "NoBroker").await;
    let spec = &platform.json("mqt get --name q").await["spec"];
    assert_eq!((&spec["maxRetries"], &spec["metadata"]), (&json!(4), &json!({"b": "2,c=3"})));
    assert_has(&platform.ok("mqt list").await, &["False (NoBroker)"]);
    platform.ok("mqt delete --name q").await;
    assert_eq!(platform.json("mqt list").await, json!([]));
}
