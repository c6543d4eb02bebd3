//! Who a session runs as, and when it ends. These tests drive the protocol without the CLI.

use std::path::Path;

use pennant_api::session::{Access, SessionSpec, SessionStatus};
use pennant_lab::wait;
use pennant_runtime::{
    client::Client,
    tunnel::client::{Error, Pipe, Session},
};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Person, RBAC, fleet_with, grants, shared, wait_for_policy};
use crate::support::{Work, assert_has, items};

fn block_on<T>(future: impl Future<Output = T>) -> T {
    pennant_lab::block_on(async { Ok(future.await) }).unwrap()
}

impl Person<'_> {
    fn spec(&self, access: Access) -> SessionSpec {
        SessionSpec {
            work: self.work.name.clone(),
            user: self.name.clone(),
            access,
            seconds: 600,
            ..SessionSpec::default()
        }
    }

    fn create(&self, cluster: &str, spec: SessionSpec) -> Result<Session, Error> {
        block_on(async {
            let client = Client::connect("test", Some(Path::new(&self.kubeconfig)), None).await;
            Session::create(&client.unwrap(), cluster, spec).await
        })
    }

    fn ready(&self, spec: SessionSpec) -> (Session, SessionStatus) {
        let session = self.create(&self.work.member.name, spec).unwrap();
        let status = wait::until("the agent", || Ok(block_on(session.status())?)).unwrap();
        (session, status)
    }
}

fn refusal<T>(outcome: Result<T, Error>) -> String {
    outcome.map(drop).unwrap_err().to_string()
}

/// Sends a request with exactly these header lines, and returns the whole response.
fn send(pipe: &Pipe, path: &str, headers: &str) -> Result<String, Error> {
    block_on(async {
        let mut connection = pipe.connector.connect().await?;
        let request =
            format!("GET {path} HTTP/1.1\r\nHost: x\r\n{headers}Connection: close\r\n\r\n");
        let mut response = String::new();
        drop(connection.write_all(request.as_bytes()).await);
        drop(connection.read_to_string(&mut response).await);
        Ok(response)
    })
}

#[test]
fn nobody_can_act_under_another_name_or_level() {
    let work = Work::on(shared(), "edge-1", "names");
    work.deliver(&[work.map("a", "1")]);
    let [person, other] = ["reader", "debugger"].map(|role| Person::new(&work, role));
    let whoami = [
        "auth",
        "whoami",
        "-o",
        "jsonpath={.status.userInfo.username}",
    ];
    assert_eq!(
        person.kubectl(&whoami).out,
        format!("pennant:{}", person.name)
    );
    for flags in [
        &["--as=admin"][..],
        &["--as=a", "--as-group=system:masters"],
        &["--token=other"],
    ] {
        let ran = person.kubectl(
            &[
                &["get", "--raw", "/api/v1/namespaces/names/configmaps/a"],
                flags,
            ]
            .concat(),
        );
        ran.expect(1, &["under your own name"]);
    }

    let forged = refusal(person.create("edge-1", other.spec(Access::Read)));
    assert_has(forged, &["spec.user must be your own name"]);
    assert_has(
        refusal(person.create("edge-1", person.spec(Access::Debug))),
        &["lack the verb debug"],
    );
    assert_has(
        refusal(person.create("edge-2", person.spec(Access::Read))),
        &["forbidden"],
    );

    let (session, status) = person.ready(person.spec(Access::Read));
    for (who, spec, wanted) in [
        (&other, json!({"ticketSha256": "0"}), "your own name"),
        (&other, json!({"user": other.name}), "only spec.renewTime"),
        (&person, json!({"seconds": 9999}), "only spec.renewTime"),
    ] {
        let patch = json!({"spec": spec}).to_string();
        let args = [
            "patch",
            "debugsession",
            &session.name,
            "-n=edge-1",
            "--type=merge",
            "-p",
            &patch,
            "--as",
            &who.name,
        ];
        assert_has(work.fleet.hub_api.kubectl(&args).unwrap_err(), &[wanted]);
    }

    let pipe = block_on(session.connect(&status)).unwrap();
    let own = work.map_path("a");
    assert_has(send(&pipe, &own, "").unwrap(), &["200 OK"]);
    for smuggled in [
        "Impersonate-User: admin\r\n",
        "iMPERSONATE-gROUP: system:masters\r\n",
        "Impersonate_User: admin\r\n",
        "Impersonate-Uid: 1\r\nImpersonate-Extra-Scopes: all\r\n",
        "Connection: Impersonate-User, Impersonate-Group\r\n",
        "Connection: Upgrade, impersonate-user\r\nUpgrade: websocket\r\n",
        "User-Agent: a\nImpersonate-User: admin\r\n",
        "Sec-WebSocket-Protocol: base64url.bearer.authorization.k8s.io.eA\r\n",
    ] {
        assert_has(
            send(&pipe, &own, smuggled).unwrap(),
            &["403 Forbidden", "under your own name"],
        );
    }
    for malformed in [
        "User-Agent: a\r\n Impersonate-User: admin\r\n",
        "Impersonate-User : admin\r\n",
    ] {
        assert_has(send(&pipe, &own, malformed).unwrap(), &["400 Bad Request"]);
    }
    let in_path = format!("{own}%20HTTP%2F1.1%0D%0AImpersonate-User:%20admin");
    assert_has(send(&pipe, &in_path, "").unwrap(), &["400 Bad Request"]);
    let in_query = format!("{own}?a=%20HTTP/1.1%0D%0AImpersonate-User:%20admin");
    assert_has(send(&pipe, &in_query, "").unwrap(), &["200 OK"]);
    let audit = work.api.audit().unwrap().into_iter();
    let reads = audit.filter(|it| it.user.contains("pennant-session") && it.namespace == "names");
    let users: Vec<_> = reads.map(|it| it.impersonated_user).collect();
    assert_eq!(users, vec![Some(format!("pennant:{}", person.name)); 2]);

    // A request object carries no word of the API server's on who made it.
    let question = json!({"topic": "Tunnel", "session": session.name, "user": "admin", "access": "debug", "seconds": 60});
    let key = pennant_runtime::request::seal::EphemeralKey::new()
        .unwrap()
        .public;
    let request = json!({"apiVersion": "pennant.dev/v1", "kind": "DiffRequest", "metadata": {"name": "names"}, "spec": {"work": "names", "question": question.to_string(), "key": key}});
    let (hub, requests) = (
        &work.fleet.hub_api,
        "/apis/pennant.dev/v1/namespaces/edge-1/diffrequests",
    );
    hub.create(requests, &request).unwrap();
    let error = wait::until("the refusal", || {
        Ok(
            hub.require(&format!("{requests}/names"))?["status"]["error"]
                .as_str()
                .map(str::to_owned),
        )
    });
    assert_has(error.unwrap(), &["does not know this question"]);
}

#[test]
fn a_ticket_opens_its_own_session_once_and_in_time() {
    let works = ["edge-1", "edge-2"]
        .map(|cluster| Work::on(shared(), cluster, &format!("ticket-{cluster}")));
    works
        .iter()
        .for_each(|work| work.deliver(&[work.map("a", "1")]));
    let [here, there] = works.each_ref().map(|work| Person::new(work, "reader"));
    let (mut session, status) = here.ready(here.spec(Access::Read));
    let (mut foreign, foreign_status) = there.ready(there.spec(Access::Read));

    let own_ticket = std::mem::replace(&mut foreign.ticket, session.ticket);
    assert_has(
        refusal(block_on(foreign.connect(&foreign_status))),
        &["did not take the ticket"],
    );
    session.cluster = "edge-2".into();
    assert_has(
        refusal(block_on(session.connect(&status))),
        &["no such session"],
    );
    (session.cluster, foreign.ticket) = ("edge-1".into(), own_ticket);
    block_on(foreign.connect(&foreign_status)).unwrap();
    let _pipe = block_on(session.connect(&status)).unwrap();
    assert_has(
        refusal(block_on(session.connect(&status))),
        &["no such session"],
    );

    let brief = SessionSpec {
        seconds: 6,
        ..here.spec(Access::Read)
    };
    let (expired, status) = here.ready(brief);
    wait::holds("the session to expire", || {
        Ok(matches!(block_on(expired.status()), Err(Error::Ended(_))))
    })
    .unwrap();
    assert_has(refusal(block_on(expired.connect(&status))), &["expired"]);
}

#[test]
fn access_ends_with_the_role_or_the_deadline() {
    let work = Work::on(shared(), "edge-1", "ending");
    work.deliver(&[work.map("a", "1")]);
    let [person, stubborn] = ["debugger", "reader"].map(|role| Person::new(&work, role));
    let (brief, session) = (person.open(&["--for=8s"]), person.open(&[]));
    brief.process.wait_log("Your access ends in").unwrap();
    brief.process.wait_log("Your access has ended").unwrap();
    brief
        .kubectl("get --raw /version")
        .expect(1, &["time is over"]);

    let watch = session.start_kubectl("get configmaps -w");
    watch.wait_log("DATA").unwrap();
    let (raw, status) = stubborn.ready(stubborn.spec(Access::Read));
    let pipe = block_on(raw.connect(&status)).unwrap();
    [&person, &stubborn].into_iter().for_each(Person::revoke);
    session
        .process
        .wait_log("The hub has ended your access")
        .unwrap();
    wait::holds("the watch to end", || Ok(!watch.is_running())).unwrap();
    session
        .kubectl("get --raw /version")
        .expect(1, &["forbidden"]);
    // A client that ignores the refusal of its renewal is cut off by the hub.
    assert_eq!(block_on(raw.keep_renewed()).code(), Some(403));
    wait::holds("the hub to cut it off", || {
        Ok(send(&pipe, "/version", "").is_err())
    })
    .unwrap();
    work.wait_event("SessionEnded", "no longer renewed");
    assert_eq!(work.status_of("Paused"), "True");
}

#[test]
fn a_request_fails_if_its_name_cannot_be_trusted_or_impersonated() {
    let fleet = fleet_with("debug", &["edge-1"]);
    let work = Work::on(&fleet, "edge-1", "closed");
    work.deliver(&[work.map("a", "1")]);
    let person = Person::new(&work, "debugger");
    let session = person.open(&[]);
    let name = |it: &Value| it["metadata"]["name"].as_str().unwrap().to_owned();
    let impersonator = grants(&work)
        .iter()
        .map(name)
        .find(|it| it.ends_with("-impersonator"))
        .unwrap();
    let account = impersonator.strip_suffix("-impersonator").unwrap();
    let as_account = format!("--as=system:serviceaccount:pennant-system:{account}");
    assert!(
        work.api
            .kubectl(&["get", "configmap/a", "-n=closed", &as_account])
            .is_err()
    );
    work.api
        .delete(&format!("{RBAC}/clusterrolebindings/{impersonator}"))
        .unwrap();
    let read = format!("get --raw {}", work.map_path("a"));
    wait::holds("the request to fail", || {
        Ok(session.kubectl(&read).all.contains("cannot impersonate"))
    })
    .unwrap();
    session.process.stop().unwrap();

    let binding = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/pennant-debug-session";
    fleet.hub_api.delete(binding).unwrap();
    wait_for_policy(&fleet, false);
    person
        .kubectl(&["get", "pods"])
        .expect(1, &["pennant-debug-session is not in force"]);
    let sessions = || items(&fleet.hub_api, "/apis/pennant.dev/v1/debugsessions");
    wait::holds("nothing to be left", || {
        Ok(grants(&work).is_empty() && sessions().is_empty())
    })
    .unwrap();
}
