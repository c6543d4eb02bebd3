//! Checks the hub's admission policies, CA, address and clusters.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pennant_api::{
    Reason, Side, VERSION,
    addon::Addon,
    cluster::ManagedCluster,
    condition,
    digest::Digest,
    text::{count, first_of},
    token::Grant,
    window::{self, Window, WindowState},
};
use pennant_proto::dial::{self, HubUrl};
use pennant_runtime::{client::Request, paths};
use serde_json::Value;

use super::{
    report::{DoctorReport, Finding, fault},
    server,
};
use crate::{
    client::is_connected,
    ops::{
        self,
        ca::{HubCa, published_ca},
        install::{
            Installation,
            address::{Reachability, Service},
            objects::{self, major_minor},
        },
    },
};

const CA_WARNING: SignedDuration = SignedDuration::from_hours(90 * 24);
pub const JOIN: &str = "run `pennant cluster join NAME --context CONTEXT`";

pub async fn check(
    hub: &Installation,
    url: Option<&HubUrl>,
    report: &mut DoctorReport,
) -> Result<()> {
    report.add("policies", policies(hub).await)?;
    let ca = published_ca(hub).await;
    let fingerprint = ca
        .as_ref()
        .ok()
        .and_then(|ca| Some(ca.as_ref()?.fingerprint));
    report.add("tls", ca.map(|ca| ca_expiry(ca.as_ref(), Timestamp::now())))?;
    let clusters = match hub.clusters().await {
        Ok(clusters) => clusters,
        Err(error) => return report.add("clusters", Err(error)),
    };
    if let Some(ca) = fingerprint {
        let in_use = url.is_none() && clusters.iter().any(is_connected);
        let (topic, finding) = match address(hub, url).await {
            Ok(Ok(url)) => {
                let (topic, finding) = try_dial(&url, ca, in_use).await;
                (topic, Ok(finding))
            }
            Ok(Err(finding)) => ("address", Ok(finding)),
            Err(error) => ("address", Err(error)),
        };
        report.add(topic, finding)?;
    }
    report.add("clusters", Ok(connections(&clusters)))?;
    report.add("identity", Ok(identities(&clusters)))?;
    report.add("token", tokens(hub, &clusters).await)?;
    report.add("windows", Ok(windows(&clusters)))?;
    report.add("teams", teams(hub).await)?;
    report.add("version", versions(hub, &clusters).await)
}

async fn policies(hub: &Installation) -> Result<Finding> {
    let mut lacking = Vec::new();
    for wanted in objects::policies(Side::Hub)? {
        let live: Option<Value> = hub.read(objects::path(&wanted)).await?;
        let denies =
            |it: &Value| it["spec"]["validationActions"] == wanted["spec"]["validationActions"];
        let state = match live {
            Some(live) if denies(&live) => continue,
            Some(_) => "refuses nothing",
            None => "is missing",
        };
        lacking.push(format!("{} {state}", objects::describe(&wanted)));
    }
    Ok(match lacking.is_empty() {
        true => {
            Finding::Fine("stray deletions are refused, and responders can only pause".to_owned())
        }
        false => fault(first_of(&lacking), server::reapply_crds(Side::Hub)),
    })
}

fn windows(clusters: &[ManagedCluster]) -> Finding {
    let is_unreadable = |it: &Window| {
        window::state(std::slice::from_ref(it), Timestamp::now()) == Some(WindowState::Unreadable)
    };
    let unreadable = clusters
        .iter()
        .filter(|it| it.spec.windows.iter().any(is_unreadable));
    match Vec::from_iter(unreadable.map(ResourceExt::name_any)).as_slice() {
        [] => Finding::Fine("every window's time zone is known".to_owned()),
        all => fault(
            format!(
                "{} has a window that never opens, since its time zone is not known",
                first_of(all)
            ),
            "name another zone with the same time, or upgrade Pennant",
        ),
    }
}

async fn teams(hub: &Installation) -> Result<Finding> {
    let addons: Vec<Addon> = hub.list(Request::get(paths::ADDONS)).await?;
    let outside = addons.iter().filter_map(|addon| {
        let stall = condition::find_true(&addon.status.as_ref()?.conditions, condition::STALLED)?;
        let is_of_team = [Reason::NoSuchTeam, Reason::OutsideTeam].contains(&stall.reason);
        is_of_team.then(|| format!("{}: {}", addon.name_any(), stall.message))
    });
    Ok(match Vec::from_iter(outside).as_slice() {
        [] => Finding::Fine("no Addon is outside its Team".to_owned()),
        all => fault(
            first_of(all),
            "create the Team, or give it what the Addon names",
        ),
    })
}

fn identities(clusters: &[ManagedCluster]) -> Finding {
    let conflicts: Vec<String> = (clusters.iter())
        .filter_map(|it| condition::find_true(&it.status.as_ref()?.conditions, condition::STALLED))
        .filter(|stalled| stalled.reason == Reason::IdentityConflict)
        .map(|stalled| stalled.message.clone())
        .collect();
    match conflicts.is_empty() {
        true => Finding::Fine("no key is in use on two clusters".to_owned()),
        false => fault(
            first_of(&conflicts),
            "`pennant cluster list` has all such clusters",
        ),
    }
}

fn ca_expiry(ca: Option<&HubCa>, now: Timestamp) -> Finding {
    const RENEW: &str = "reissue it with the same key and name, and put the old certificate after the \
                         new one in the Secret pennant-ca";
    match ca.map(|ca| ca.ends) {
        None => fault(
            "no hub has published its CA in the ConfigMap pennant-ca",
            "the hub does that when it starts, so see why it has not; or check --hub-namespace",
        ),
        Some(ends) if ends <= now => fault(format!("the CA expired at {ends:.0}"), RENEW),
        Some(ends) if ends.duration_since(now) < CA_WARNING => {
            Finding::Note(format!("the CA expires at {ends:.0}; {RENEW}"))
        }
        Some(ends) => Finding::Fine(format!("the CA is good until {ends:.0}")),
    }
}

/// Returns the address to try, or a finding that says why there is none.
async fn address(hub: &Installation, given: Option<&HubUrl>) -> Result<Result<HubUrl, Finding>> {
    if let Some(given) = given {
        return Ok(Ok(given.clone()));
    }
    let Some(service) = Service::read(hub).await? else {
        let why = "the hub has no Service; pass its address in --hub-url";
        return Ok(Err(Finding::Unchecked(why.to_owned())));
    };
    Ok(match service.reachability(hub).await? {
        Reachability::Outside(url) => Ok(url.parse().map_err(anyhow::Error::msg)?),
        Reachability::Pending(what) => Err(fault(
            what,
            format!("see `kubectl -n {} describe service {}`", hub.namespace, hub.name()),
        )),
        Reachability::Inside => Err(Finding::Note(
            "only this cluster can reach the Service; if something leads to it from outside, pass that in --hub-url"
                .to_owned(),
        )),
    })
}

/// Dials as an agent does, and returns the topic with the finding. If the address is `in_use` by an
/// agent, a failure to reach it is only a note, since the cause is this machine's network.
pub async fn try_dial(url: &HubUrl, ca: Digest, in_use: bool) -> (&'static str, Finding) {
    let Err(error) = dial::connect(url, ca, None).await else {
        return (
            "address",
            Finding::Fine(format!("{url} answers with the hub's certificate")),
        );
    };
    let (topic, fix) = match error {
        dial::Error::Unreachable(cause) if in_use => {
            let text = format!("this machine cannot reach {url} ({cause}), but the hub has agents connected");
            return ("address", Finding::Note(text));
        }
        dial::Error::Unreachable(_) => (
            "address",
            "check the address, the firewall and HTTPS_PROXY; whatever is in front of the hub must pass TCP through"
                .to_owned(),
        ),
        dial::Error::OtherCa => (
            "tls",
            format!("check the address, and that nothing in front of the hub ends TLS; if the hub has a new CA, {JOIN}"),
        ),
        dial::Error::Clock => ("clock", "set this machine and the hub's nodes by NTP".to_owned()),
    };
    (
        topic,
        fault(format!("cannot use {url} from this machine: {error}"), fix),
    )
}

fn connections(clusters: &[ManagedCluster]) -> Finding {
    let offline: Vec<String> = (clusters.iter())
        .filter(|it| !it.spec.enrolled_keys.is_empty() && !is_connected(it))
        .map(|it| format!("{} is offline", it.name_any()))
        .collect();
    let connected = clusters.iter().filter(|it| is_connected(it)).count();
    match offline.is_empty() {
        true => Finding::Fine(format!("{} connected", count(connected, "cluster"))),
        false => fault(
            first_of(&offline),
            "run `pennant doctor --context CONTEXT` with that cluster's context",
        ),
    }
}

async fn tokens(hub: &Installation, clusters: &[ManagedCluster]) -> Result<Finding> {
    let mut usable = ops::token::list(hub).await?;
    usable.retain(|(_, it)| !it.is_used_up() && Timestamp::now() < it.expires);
    let (waiting, stuck): (Vec<String>, Vec<String>) = (clusters.iter())
        .filter(|it| it.spec.enrolled_keys.is_empty())
        .map(ResourceExt::name_any)
        .partition(|name| {
            usable
                .iter()
                .any(|(_, it)| matches!(&it.grant, Grant::Cluster(it) if it.cluster == *name))
        });
    Ok(if !stuck.is_empty() {
        fault(
            format!(
                "{} has no enrolled agent, and no token that is still good",
                first_of(&stuck)
            ),
            format!("{JOIN}, or `pennant cluster remove NAME`"),
        )
    } else if !waiting.is_empty() {
        Finding::Note(format!(
            "{} has a token, and its agent has yet to enrol",
            first_of(&waiting)
        ))
    } else {
        Finding::Fine("no cluster waits to enrol".to_owned())
    })
}

pub async fn versions(hub: &Installation, clusters: &[ManagedCluster]) -> Result<Finding> {
    let deployment = hub.deployment().await?.unwrap_or_default();
    let own = deployment["metadata"]["labels"][objects::VERSION_LABEL].as_str();
    let (whose, own) = own.map_or(("this program", VERSION), |own| ("the hub", own));
    let mismatched: Vec<String> = (clusters.iter())
        .filter_map(|it| Some((it.name_any(), &it.status.as_ref()?.agent_version)))
        .filter(|(_, version)| !version.is_empty() && major_minor(version) != major_minor(own))
        .map(|(name, version)| format!("the agent of {name} is at {version}"))
        .collect();
    Ok(match mismatched.is_empty() {
        true => Finding::Fine(format!(
            "{whose} is at {own}, and no agent is of another release"
        )),
        false => fault(
            format!("{}, and {whose} at {own}", first_of(&mismatched)),
            "upgrade the older one; a work stalls if it needs a feature that its agent lacks",
        ),
    })
}
