//! The checks for both the hub and the agent: Kubernetes, CRDs, process, rights and clocks.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use pennant_api::{Side, VERSION, text};
use pennant_runtime::{client::Request, kubernetes::Minor};
use serde_json::{Value, json};

use super::report::{DoctorReport, Finding, fault};
use crate::{
    ops::{
        install::{Installation, leases, objects, pods},
        json::items,
    },
    output,
};

/// Clock skew matters because pauses and tokens expire by the wall clock.
const MAX_SKEW: SignedDuration = SignedDuration::from_secs(30);
const REVIEWS_AT_ONCE: usize = 8;

/// Returns false if the cluster is too old for any further check to mean much.
pub async fn check(server: &Installation, report: &mut DoctorReport) -> Result<bool> {
    let version = kubernetes(server).await;
    let is_too_old = matches!(version, Ok(Finding::Fault { .. }));
    report.add("cluster", version)?;
    if !is_too_old {
        report.add("crds", crds(server).await)?;
        report.add("running", running(server).await)?;
        report.add("rbac", rbac(server).await)?;
        report.add("clock", clocks(server).await)?;
    }
    Ok(!is_too_old)
}

async fn kubernetes(server: &Installation) -> Result<Finding> {
    let found = Minor::of(&server.api).await;
    let Some(minor) = found.map_err(|error| server.explain(error))? else {
        return Ok(Finding::Unchecked(
            "it does not tell its version".to_owned(),
        ));
    };
    Ok(match minor.too_old_for(server.side) {
        Some(what) => fault(what, "upgrade the cluster"),
        None => Finding::Fine(format!("it runs Kubernetes {minor}")),
    })
}

/// Returns advice on how to restore the objects of an installation.
fn reinstall(side: Side) -> &'static str {
    match side {
        Side::Hub => "run `pennant install hub` again, or `helm upgrade`",
        Side::Agent => "run `pennant cluster join` again, or `helm upgrade`",
    }
}

pub fn reapply_crds(side: Side) -> String {
    format!(
        "{}; or `pennant crds {} | kubectl apply --server-side --force-conflicts -f -`",
        reinstall(side),
        side.name()
    )
}

async fn crds(server: &Installation) -> Result<Finding> {
    let mut lacking = Vec::new();
    for crd in server.side.crds() {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default();
        let schema = |crd: &Value| crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
        match server.read::<Value>(objects::path(&crd)).await? {
            Some(live) => lacking.extend(
                missing_field(&schema(&crd), &schema(&live))
                    .map(|field| format!("{name} lacks {field}, so it is older than {VERSION}")),
            ),
            None => lacking.push(format!("{name} is missing")),
        }
    }
    Ok(match lacking.is_empty() {
        true => Finding::Fine(format!("they have every field of {VERSION}")),
        false => fault(text::first_of(&lacking), reapply_crds(server.side)),
    })
}

fn missing_field(wanted: &Value, live: &Value) -> Option<String> {
    if wanted["items"].is_object() {
        return missing_field(&wanted["items"], &live["items"]);
    }
    let mut fields = wanted["properties"].as_object().into_iter().flatten();
    fields.find_map(|(name, field)| match live["properties"].get(name) {
        Some(live) => missing_field(field, live).map(|rest| format!("{name}.{rest}")),
        None => Some(name.clone()),
    })
}

async fn running(server: &Installation) -> Result<Finding> {
    let (name, side, namespace) = (server.name(), server.side.name(), &server.namespace);
    let logs = format!("read `kubectl -n {namespace} logs deployment/{name}`");
    let deployment = server.deployment().await?;
    if let Some(deployment) = &deployment
        && let Some(problem) = pods::problem(server, deployment).await?
    {
        return Ok(fault(
            problem,
            format!("clear that and the other faults; for more, {logs}"),
        ));
    }
    let holders: Vec<String> = (leases::live_holders(server).await?.into_iter())
        .map(|holder| holder.identity)
        .collect();
    Ok(match (holders.is_empty(), deployment) {
        (false, _) => Finding::Fine(holders.join(", ")),
        (true, Some(deployment)) if deployment["spec"]["replicas"] == 0 => fault(
            format!("{name} is scaled to zero"),
            format!("`kubectl -n {namespace} scale deployment/{name} --replicas 1`"),
        ),
        (true, Some(_)) => fault(format!("no {side} holds a Lease"), logs),
        (true, None) => fault(
            format!("no {side} runs in {namespace}"),
            format!("check --{side}-namespace, or {}", reinstall(server.side)),
        ),
    })
}

/// Expands RBAC rules into the attributes of one access review for each permission.
fn required_access(rules: &Value, namespace: &str) -> Vec<Value> {
    let mut all = Vec::new();
    for (scope, namespace) in [("cluster", ""), ("namespace", namespace)] {
        for rule in items(&rules[scope]) {
            let names = rule.get("resourceNames").cloned().unwrap_or(json!([""]));
            for resource in items(&rule["resources"]).filter_map(Value::as_str) {
                let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
                for verb in items(&rule["verbs"]) {
                    all.extend(items(&names).map(|name| {
                        json!({
                            "group": rule["apiGroups"][0], "resource": resource, "verb": verb,
                            "subresource": subresource, "name": name, "namespace": namespace,
                        })
                    }));
                }
            }
        }
    }
    all
}

async fn rbac(server: &Installation) -> Result<Finding> {
    let deployment = server.deployment().await?.unwrap_or_default();
    let Some(account) = deployment["spec"]["template"]["spec"]["serviceAccountName"].as_str()
    else {
        return Ok(Finding::Unchecked(
            "with no Deployment, its account is not known".to_owned(),
        ));
    };
    let namespace = &server.namespace;
    let may = async |attributes: &Value| {
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{namespace}:{account}"),
            "groups": [
                "system:authenticated",
                "system:serviceaccounts",
                format!("system:serviceaccounts:{namespace}"),
            ],
            "resourceAttributes": attributes,
        }});
        let request = Request::create(
            "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            &review,
        );
        anyhow::Ok(server.send::<Value>(request).await?["status"]["allowed"] == true)
    };
    let required_access = required_access(&objects::rules(server.side)?, namespace);
    let answers = futures::stream::iter(&required_access)
        .map(&may)
        .buffered(REVIEWS_AT_ONCE);
    let allowed: Vec<bool> = answers.try_collect().await?;
    let refused: Vec<String> = (required_access.iter().zip(allowed))
        .filter(|(_, allowed)| !allowed)
        .map(|(need, _)| {
            let [verb, resource, subresource] =
                ["verb", "resource", "subresource"].map(|it| need[it].as_str().unwrap_or_default());
            format!("{verb} {resource}/{subresource}")
                .trim_end_matches('/')
                .to_owned()
        })
        .collect();
    if !refused.is_empty() {
        let what = format!("the account {account} may not {}", text::first_of(&refused));
        return Ok(fault(what, reinstall(server.side)));
    }
    let own = format!("the account {account} has the rights that it needs");
    let anything = json!({"group": "*", "resource": "*", "verb": "*"});
    Ok(
        match matches!(server.side, Side::Agent) && !may(&anything).await? {
            true => Finding::Note(format!(
                "{own} for itself; a work stalls on what it may not apply"
            )),
            false => Finding::Fine(own),
        },
    )
}

async fn clocks(server: &Installation) -> Result<Finding> {
    let before = Timestamp::now();
    let server_time = server.time().await?;
    // The request's own duration does not count as skew.
    let own = server_time
        .clamp(before, Timestamp::now().max(before))
        .duration_since(server_time);
    let mut clocks = vec![("this machine".to_owned(), own)];
    for holder in leases::live_holders(server).await? {
        clocks.push((
            format!("the {} {}", server.side.name(), holder.identity),
            holder.ahead,
        ));
    }
    Ok(skew(&clocks))
}

/// `clocks` says how far each clock is ahead of the API server's.
fn skew(clocks: &[(String, SignedDuration)]) -> Finding {
    let worst = clocks.iter().max_by_key(|(_, ahead)| ahead.abs());
    match worst.filter(|(_, ahead)| ahead.abs() > MAX_SKEW) {
        None => Finding::Fine(format!("all are within {MAX_SKEW:#} of the API server's")),
        Some((whose, ahead)) => fault(
            format!(
                "the clock of {whose} is {} {} the API server's",
                output::age(ahead.abs()),
                if ahead.is_positive() {
                    "ahead of"
                } else {
                    "behind"
                }
            ),
            "set both machines by NTP; pauses, tokens and certificates end by the clock",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_that_is_furthest_off_is_named() {
        let clock = |whose: &str, seconds| (whose.to_owned(), SignedDuration::from_secs(seconds));
        assert!(matches!(
            skew(&[clock("a", 30), clock("b", -30)]),
            Finding::Fine(_)
        ));
        let found = skew(&[clock("a", 40), clock("this machine", -90)]);
        assert!(format!("{found:?}").contains("this machine is 90s behind"));
    }
}
