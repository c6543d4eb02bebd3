//! Real kubectl against a real pod, through the hub's API server, both hub replicas and the agent.

pub mod person;
mod replicas;
pub mod samples;
mod streams;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use pennant_api::session::SERVICE;
use pennant_lab::{run, wait};
use serde_json::Value;

use self::{
    person::{Person, Session},
    replicas::Replicas,
    streams::{Protocol, Streams},
};
use crate::{
    cluster::name,
    step,
    workload::{self, NAME},
    world::{NAMESPACE, TIMEOUT, World},
};

pub fn debug(world: &World) -> Result<()> {
    step("Opening a session through the replica that does not have the agent");
    let (person, replicas) = (Person::new(world, "alice")?, Replicas::separate(world)?);
    let (started, pod) = (Timestamp::now(), &workload::pod(world)?);
    let session = person.debug()?;
    ensure!(!grants(world)?.is_empty(), "the session has no grant");
    read(&session, pod)?;
    for protocol in [Protocol::WebSocket, Protocol::Spdy] {
        step(&format!("Using the pod over {protocol:?}"));
        let streams = Streams {
            world,
            session: &session,
            pod,
            protocol,
        };
        streams.check()?;
    }
    step("Editing it through the session, and discarding the edit");
    edit(world, &session, pod)?;
    let user = person.name_on_the_cluster();
    check_has(&session.end()?, &["tunnelled", &user])?;
    replicas.check_forwarded(1)?;
    check_audit(world, &user, started)?;
    wait_for_no_grant(world)?;
    person.pennant("resume", NAME, &["--yes", TIMEOUT])?;
    person.check_never_forbidden()?;
    replicas.reunite()?;
    workload::wait_logging(world, "hello")
}

fn read(session: &Session, pod: &Value) -> Result<()> {
    let (pod, kubectl) = (name(pod), |args: &[&str]| run(session.kubectl(args), None));
    check_has(&kubectl(&["get", "pods"])?, &[pod, "Running"])?;
    check_has(
        &kubectl(&["describe", "pod", pod])?,
        &["containerd://", "Successfully assigned"],
    )?;
    let logs = session.start(&session.kubectl(&["logs", "-f", pod]))?;
    logs.wait_log("greeter says hello")?;
    kubectl(&["exec", pod, "--", "sh", "-c", "echo later >/proc/1/fd/1"])?;
    logs.wait_log("later")
}

/// Edits the Deployment while `get -w` runs, which must then show the new pod.
fn edit(world: &World, session: &Session, old: &Value) -> Result<()> {
    let watch = session.start(&session.kubectl(&["get", "pods", "-w"]))?;
    watch.wait_log(name(old))?;
    let mut edit = session.kubectl(&["edit", "deployment", NAME]);
    edit.env("KUBE_EDITOR", "sed -i 's/value: hello/value: tunnelled/'");
    run(edit, None)?;
    workload::wait_logging(world, "tunnelled")?;
    watch.wait_log(name(&workload::pod(world)?))
}

/// Fails unless every request of the session ran in the person's name.
fn check_audit(world: &World, user: &str, since: Timestamp) -> Result<()> {
    let mut requests = world.edge.api.audit()?;
    requests.retain(|it| it.received >= since && it.user.contains(":pennant-session-"));
    // The API server logs no impersonated user until the session's roles have taken effect.
    let other = (requests.iter())
        .find(|it| it.code != Some(403) && it.impersonated_user.as_deref() != Some(user));
    ensure!(other.is_none(), "{other:?} is not in the name of {user}");
    for wanted in [
        ("list", "pods", ""),
        ("watch", "pods", ""),
        ("list", "events", ""),
        ("get", "pods", "log"),
        ("get", "pods", "exec"),
        ("create", "pods", "exec"),
        ("get", "pods", "attach"),
        ("create", "pods", "attach"),
        ("get", "pods", "portforward"),
        ("create", "pods", "portforward"),
        ("patch", "pods", "ephemeralcontainers"),
        ("patch", "deployments", ""),
    ] {
        ensure!(
            (requests.iter()).any(|it| (&*it.verb, &*it.resource, &*it.subresource) == wanted),
            "the audit log has no {wanted:?} of {user}"
        );
    }
    Ok(())
}

/// Checks that `join --access=read` turns access on, in an agent that has joined without it.
pub fn check_join_with_access(world: &World, join: &[&str]) -> Result<()> {
    let person = Person::new(world, "bob")?;
    let pod = workload::pod(world)?;
    let kubectl = |args: &[&str]| person.pennant("kubectl", NAME, &[&["--"], args].concat());
    let check_refused = |args: &[&str], rule: &str| {
        let refusal = kubectl(args).err().map(|it| format!("{it:#}"));
        check_has(&refusal.unwrap_or_default(), &[rule])
    };
    check_refused(&["get", "pods"], "access is off")?;
    world.pennant(&[join, &["--access=read"]].concat())?;
    world.edge.settled(NAMESPACE, 1, |_| true)?;
    workload::deliver_note(world, "readable")?;
    check_has(&kubectl(&["logs", name(&pod)])?, &["greeter says hello"])?;
    check_refused(&["exec", name(&pod), "--", "sh"], "runs with --access read")?;
    wait_for_no_grant(world)
}

/// Returns the accounts, roles and bindings of sessions that are on the managed cluster.
fn grants(world: &World) -> Result<Vec<String>> {
    let kinds = "serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings";
    let all = world.edge.api.kubectl(&["get", kinds, "-A", "-o=name"])?;
    let found = all.lines().filter(|it| it.contains("/pennant-session-"));
    Ok(found.map(str::to_owned).collect())
}

fn wait_for_no_grant(world: &World) -> Result<()> {
    wait::holds("the session's grant to go", || {
        let left = grants(world)?;
        ensure!(left.is_empty(), "{left:?} are left");
        Ok(true)
    })
}

/// Waits until the hub has nothing left of the tunnel's Service.
pub fn wait_for_no_service(world: &World) -> Result<()> {
    wait::holds(&format!("the Service {SERVICE} to go"), || {
        let list = ["get", "services,endpoints,endpointslices", "-A", "-o=name"];
        Ok(!world.hub.api.kubectl(&list)?.contains(SERVICE))
    })
}

fn check_has(output: &str, wanted: &[&str]) -> Result<()> {
    let missing = wanted.iter().find(|text| !output.contains(**text));
    ensure!(missing.is_none(), "{missing:?} is not in:\n{output}");
    Ok(())
}
