//! Two hubs, or two agents, at once. `addon/failover.rs` kills a hub in a rollout.

use std::{net::SocketAddr, path::Path};

use pennant_lab::{Fleet, Member, Process, User, http_get, wait};
use serde_json::{Value, json};

use crate::support::{
    Work, assert_has, cluster_path, metric, own_fleet, run, wait_cluster, wait_metric,
};

/// Another replica of a fleet's hub.
pub struct Replica {
    pub process: Process,
    pub addr: SocketAddr,
    pub admin: SocketAddr,
}

impl Replica {
    pub fn start(fleet: &Fleet) -> Self {
        Self::start_with(fleet, &[])
    }

    pub fn start_with(fleet: &Fleet, flags: &[&str]) -> Self {
        Self::start_as(fleet, &fleet.hub_api.kubeconfig_of(User::Hub), flags)
    }

    fn start_as(fleet: &Fleet, kubeconfig: &Path, flags: &[&str]) -> Self {
        let [addr, admin] = [(); 2].map(|()| fleet.lab().free_addr().unwrap());
        let args = [
            &format!("--kubeconfig={}", kubeconfig.display()),
            &format!("--listen={addr}"),
            &format!("--admin-listen={admin}"),
            "--lease-duration=6s",
        ];
        let process = fleet
            .spawn("replica", "pennant-hub", &[&args, flags].concat())
            .unwrap();
        let ready = || Ok(http_get(admin, "/readyz")?.0 == 200);
        process.wait_for("the replica to be ready", ready).unwrap();
        Self {
            process,
            addr,
            admin,
        }
    }
}

fn claim(fleet: &Fleet, member: &Member) -> Value {
    fleet.hub_api.require(&cluster_path(&member.name)).unwrap()["status"]["instances"][0]["stream"]
        .clone()
}

/// Ends the agent's stream, and waits until the hub at `addr` has claimed the next.
pub fn move_agent(fleet: &Fleet, member: &Member, addr: SocketAddr) {
    let before = claim(fleet, member);
    member.relay.cut().unwrap();
    member.relay.retarget(addr);
    member.relay.mend().unwrap();
    let claimed = || Ok(![&before, &Value::Null].contains(&&claim(fleet, member)));
    member.agent.wait_for("a new stream", claimed).unwrap();
}

#[test]
fn any_replica_serves_an_agent_and_the_leader_finds_a_dead_ones_clusters_offline() {
    let fleet = own_fleet();
    wait_metric(fleet.hub_admin, "pennant_hub_leader", |it| it == 1);
    let (other, member) = (Replica::start(&fleet), &fleet.clusters[0]);
    move_agent(&fleet, member, other.addr);
    let work = Work::on(&fleet, "edge-1", "served");
    work.deliver(&[work.map("a", "1")]);
    work.pause();
    work.edit("a", json!({"k": "edited"}));
    let diff = run(&fleet, &["diff", "served", "--cluster", "edge-1"]).expect(1, &[]);
    assert_has(diff.out, &["edited"]);
    work.resume();
    work.wait_data("a", json!({"k": "1"}));
    let streams =
        [fleet.hub_admin, other.admin].map(|admin| metric(admin, "pennant_hub_streams").unwrap());
    assert_eq!(streams, [0, 1]);

    // A frozen replica closes no connection, so only its expired Lease shows that it is dead.
    let name = claim(&fleet, member)["replica"].clone();
    let lease = format!(
        "/apis/coordination.k8s.io/v1/namespaces/pennant-system/leases/pennant-replica-{}",
        name.as_str().unwrap()
    );
    fleet.hub_api.require(&lease).unwrap();
    other.process.freeze().unwrap();
    wait_cluster(&fleet, "edge-1", "Connected", "False");
    assert_eq!(fleet.hub_api.get(&lease).unwrap(), None);
    work.apply(&[work.map("a", "2")]);
    work.wait_reason("Reconciling", "AgentOffline");

    move_agent(&fleet, member, fleet.hub_addr);
    work.wait("Ready", "True");
    let settled = claim(&fleet, member);
    other.process.thaw().unwrap();
    wait_metric(other.admin, "pennant_hub_streams", |it| it == 0);
    wait::holds("its Lease", || Ok(fleet.hub_api.get(&lease)?.is_some())).unwrap();
    work.deliver(&[work.map("a", "3")]);
    assert_eq!(claim(&fleet, member), settled);
}

#[test]
fn a_replica_with_a_stale_cache_neither_takes_an_agent_back_nor_unpauses_it() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "stale");
    work.deliver(&[work.map("a", "1")]);

    let (to_api, kubeconfig) = work.relayed(&fleet.hub_api.kubeconfig_of(User::Hub));
    let stale = Replica::start_as(&fleet, kubeconfig.as_ref(), &[]);
    work.deliver(&[work.map("a", "1"), work.map("b", "1")]);
    let other = work.sibling("marker");
    other.deliver(&[]);
    wait_metric(stale.admin, "pennant_works_known", |it| it == 2);

    to_api.hold_back(true);
    work.deliver(&[work.map("a", "2")]);
    work.pause();
    work.edit("a", json!({"k": "edited"}));
    move_agent(&fleet, work.member, stale.addr);
    stale.process.wait_log("cache is behind").unwrap();
    assert_eq!(
        metric(stale.admin, r#"pennant_works{condition="Paused"}"#).unwrap(),
        0
    );

    to_api.hold_back(false);
    other.deliver(&[work.map("c", "1")]);
    assert_eq!(metric(stale.admin, "pennant_hub_streams").unwrap(), 1);
    assert_eq!(
        (work.data("a"), work.data("b")),
        (json!({"k": "edited"}), Value::Null)
    );
    assert_eq!(
        (work.writes("a").len(), work.status_of("Paused")),
        (2, json!("True"))
    );
}

#[test]
fn two_agents_never_write_together() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "lease");
    let bundle = |value: &str| -> Vec<Value> {
        (0..100)
            .map(|n| work.map(&format!("m{n}"), value))
            .collect()
    };
    work.deliver(&bundle("1"));
    // The second agent is another user, so that the audit log tells the two apart.
    let args = [
        &format!(
            "--kubeconfig={}",
            work.api.kubeconfig_of(User::Hub).display()
        ),
        &format!("--hub=https://{}", fleet.hub_addr),
        "--admin-listen=127.0.0.1:0",
        "--lease-duration=6s",
    ];
    let first = &work.member.agent;
    let second = fleet.spawn("second", "pennant-agent", &args).unwrap();
    second.wait_log("standing by").unwrap();
    work.deliver(&bundle("2"));
    work.pause();
    work.resume();
    work.wait_reason("Paused", "NotPaused");

    // The first agent wakes up to drift and a new bundle, and believes that it has the Lease.
    first.freeze().unwrap();
    work.edit("m0", json!({"k": "edited"}));
    work.deliver(&bundle("3"));
    first.thaw().unwrap();
    assert_eq!(first.wait_exit(wait::DEADLINE).unwrap().code(), Some(1));

    // Replace the agent in the middle of a reconcile, as a rolling update would.
    first.start().unwrap();
    first.wait_log("standing by").unwrap();
    work.apply(&bundle("4"));
    work.wait_data("m0", json!({"k": "4"}));
    assert!(second.stop().unwrap().success());
    work.deliver(&bundle("5"));

    let mut writes = work.api.audit().unwrap();
    writes.retain(|event| event.is_write() && event.resource != "leases");
    let turns: Vec<_> = writes.chunk_by(|a, b| a.user == b.user).collect();
    assert_eq!(
        turns.len(),
        3,
        "{:#?}",
        turns.iter().map(|turn| &turn[0]).collect::<Vec<_>>()
    );
    for pair in turns.windows(2) {
        let ended =
            |write: &pennant_lab::AuditEvent| write.completed.unwrap() < pair[1][0].received;
        assert!(pair[0].iter().all(ended));
    }
}
