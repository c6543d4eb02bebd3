//! Clusters that are too old. A proxy makes the lab's API server report another version.

use axum::response::IntoResponse;
use parking_lot::Mutex;
use pennant_api::Side;
use pennant_runtime::kubernetes::Minor;

use super::*;
use crate::api_proxy::ApiProxy;

#[test]
fn each_chart_takes_its_sides_oldest_version_and_refuses_the_one_before() {
    let lab = Lab::new().unwrap();
    let agent = "pennant-agent --set hub.url=https://hub:1,hub.existingSecret=token";
    for (side, chart, oldest) in [(Side::Hub, "pennant-hub", 30), (Side::Agent, agent, 28)] {
        assert_eq!(Minor::oldest_for(side).to_string(), format!("1.{oldest}"));
        let render = |version: String| {
            run(command(
                &lab,
                &format!("helm template x {chart} --kube-version {version}"),
            ))
        };
        render(format!("v1.{oldest}.0-eks-abc")).unwrap();
        assert_has(
            render(format!("v1.{}.9", oldest - 1)).unwrap_err(),
            &["kubeVersion"],
        );
    }
}

#[test]
fn an_old_cluster_is_refused_before_anything_is_written() {
    let world = World::start(&["old"]);
    let api = &world.apis[0];
    let (minor, writes) = (Arc::new(Mutex::new("")), Arc::new(Mutex::new(0)));
    let (told, counted) = (minor.clone(), writes.clone());
    let api_proxy = ApiProxy::start(api, move |head, _| {
        *counted.lock() += usize::from(head.method != "GET");
        let version = json!({"major": "1", "minor": *told.lock()});
        (head.uri.path() == "/version").then(|| version.to_string().into_response())
    });
    let mut config = read_json(&world.kubeconfig);
    config["clusters"][0]["cluster"] = api_proxy.cluster();
    fs::write(&world.kubeconfig, config.to_string()).unwrap();

    let install = format!("pennant install hub --image {IMAGE}");
    let hub = "pennant-hub --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0";
    let join = "pennant cluster join old --context old";
    let agent = format!(
        "pennant-agent --hub {} --admin-listen 127.0.0.1:0",
        world.hub_url()
    );
    let for_hub = "it runs Kubernetes 1.29, and Pennant's hub needs 1.30 or later";
    let for_agent = "it runs Kubernetes 1.27, and Pennant's agent needs 1.28 or later";

    *minor.lock() = "27+";
    for line in [join, "pennant doctor"] {
        world.fails(line, &[for_agent]);
    }
    // Install the CRDs and the namespace, so that only the version can stop a server.
    for side in ["hub", "agent"] {
        let crds = world.ok(&format!("pennant crds {side}"));
        api.kubectl_stdin(&["apply", "--server-side", "-f", "-"], &crds)
            .unwrap();
    }
    api.kubectl(&["wait", "--for=condition=Established", "crd", "--all"])
        .unwrap();
    crate::support::make_namespace(api, NAMESPACE);
    let refuses = |line: &str, words| {
        let mut words_of = line.split(' ');
        let program = binary(words_of.next().unwrap()).unwrap();
        let server = pennant_lab::Process::new(&world.lab, "server", program, words_of).unwrap();
        server.set_env("KUBECONFIG", world.kubeconfig.to_str().unwrap());
        server.start().unwrap();
        assert_eq!(server.wait_exit(wait::DEADLINE).unwrap().code(), Some(1));
        let log = server.log();
        let errors: Vec<_> = log.lines().filter(|it| !it.contains("INFO")).collect();
        assert!(
            matches!(errors[..], [only] if only.contains(words)),
            "{log}"
        );
    };
    refuses(&agent, for_agent);
    world.fails(
        "pennant doctor",
        &[&format!("FAULT  cluster   {for_agent}"), "2 faults"],
    );

    *minor.lock() = "29";
    refuses(hub, for_hub);
    world.fails(&install, &[for_hub]);
    assert_eq!(*writes.lock(), 0);
    world.fails(
        "pennant doctor",
        &[for_hub, "ok     cluster   it runs Kubernetes 1.29"],
    );
}
