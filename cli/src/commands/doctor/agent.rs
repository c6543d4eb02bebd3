//! Checks an agent's token or identity, the hub's address, and the hub's view of the agent.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use pennant_api::{
    cluster::ManagedCluster,
    digest::Digest,
    token::{Malformed, Record, Token},
};
use pennant_proto::dial::HubUrl;
use pennant_runtime::paths;
use serde_json::Value;

use super::{
    hub::{JOIN, try_dial, versions},
    report::{DoctorReport, Finding, fault},
};
use crate::{
    client::instance_is_connected,
    ops::{
        ca::{HubCa, published_ca},
        install::{
            Installation,
            identity::{self, Identity},
            objects, pods,
        },
        json::items,
    },
};

/// The credentials that the agent presents to the hub.
struct AgentCredentials {
    identity: Option<Identity>,
    token: Option<Result<Token, Malformed>>,
}

/// The hub's records for an agent's credentials.
struct HubRecords {
    ca: HubCa,
    cluster: Option<ManagedCluster>,
    token: Option<Record>,
}

pub async fn check(
    agent: &Installation,
    hub: Result<Installation>,
    given: Option<&HubUrl>,
    report: &mut DoctorReport,
) -> Result<()> {
    let (deployment, credentials) = match read_credentials(agent).await {
        Ok(found) => found,
        Err(error) => return report.add("token", Err(error)),
    };
    let found = async {
        let hub = hub?;
        anyhow::Ok((read_hub_records(&hub, &credentials).await?, hub))
    };
    let found = found.await;
    let records = found.as_ref().ok().map(|(records, _)| records);
    report.add(
        "token",
        Ok(enrolment(&credentials, records, Timestamp::now())),
    )?;

    let record = records.and_then(|records| records.cluster.as_ref());
    let listed = |record: &&ManagedCluster| {
        credentials
            .identity
            .as_ref()
            .is_some_and(|it| it.is_listed_in(record))
    };
    let record = record.filter(listed);
    let connected = record.is_some_and(|record| instance_is_connected(record, &agent.instance));
    let token = credentials
        .token
        .as_ref()
        .and_then(|token| token.as_ref().ok());
    let ca = (credentials.identity.as_ref().map(|it| it.ca)).or(token.map(|it| it.ca));
    let (topic, finding) = check_hub_address(&deployment, given, ca, connected).await;
    report.add(topic, Ok(finding))?;

    match (&found, record) {
        (Err(error), _) => {
            let why = format!("{error:#}; pass --hub-context to hear the hub's side");
            report.add("link", Ok(Finding::Unchecked(why)))
        }
        (Ok((_, hub)), Some(record)) => {
            let name = record.name_any();
            let link = match connected {
                true => Finding::Fine(format!("the hub has {name} connected")),
                false => fault(
                    format!("the hub has {name} offline"),
                    "clear the faults above; if there are none, the agent's log names what is in its way",
                ),
            };
            report.add("link", Ok(link))?;
            report.add("version", versions(hub, std::slice::from_ref(record)).await)
        }
        (Ok(_), None) => Ok(()),
    }
}

async fn read_credentials(agent: &Installation) -> Result<(Value, AgentCredentials)> {
    let deployment = agent.deployment().await?.unwrap_or_default();
    let name = items(&deployment["spec"]["template"]["spec"]["volumes"])
        .find(|volume| volume["name"] == "token")
        .and_then(|volume| volume["secret"]["secretName"].as_str());
    let path = paths::secret_path(
        &agent.namespace,
        name.unwrap_or(&objects::token_secret(&agent.instance)),
    );
    let token = (agent.read::<Secret>(path).await?)
        .and_then(|secret| secret.data?.remove("token"))
        .map(|text| String::from_utf8_lossy(&text.0).parse());
    let identity = Identity::read(agent).await?;
    Ok((deployment, AgentCredentials { identity, token }))
}

async fn read_hub_records(
    hub: &Installation,
    credentials: &AgentCredentials,
) -> Result<HubRecords> {
    let Some(ca) = published_ca(hub).await? else {
        anyhow::bail!("no hub has published its CA in {}", hub.namespace);
    };
    let token = match &credentials.token {
        Some(Ok(token)) => {
            let path = paths::secret_path(&hub.namespace, &token.secret_name());
            let secret: Option<Secret> = hub.read(path).await?;
            secret
                .as_ref()
                .and_then(Record::read)
                .filter(|it| it.matches(token))
        }
        _ => None,
    };
    let cluster = match &credentials.identity {
        Some(identity) => identity::read_cluster(hub, &identity.cluster).await?,
        None => None,
    };
    Ok(HubRecords { ca, cluster, token })
}

fn enrolment(
    credentials: &AgentCredentials,
    records: Option<&HubRecords>,
    now: Timestamp,
) -> Finding {
    let identity_problem = match &credentials.identity {
        None => "the agent has not enrolled".to_owned(),
        Some(identity) => {
            match records
                .and_then(|records| identity.rejection(&records.ca, records.cluster.as_ref()))
            {
                Some(rejection) => rejection.to_owned(),
                None => {
                    return Finding::Fine(format!(
                        "the agent has enrolled as {}",
                        identity.cluster
                    ));
                }
            }
        }
    };
    let token = match (&credentials.token, records) {
        (None, _) => "it has no token".to_owned(),
        (Some(Err(malformed)), _) => format!("what its Secret holds is {malformed}"),
        (Some(Ok(_)), None) => "only the hub knows whether its token is good".to_owned(),
        (Some(Ok(token)), Some(records)) => match &records.token {
            _ if !records.ca.known_as.contains(&token.ca) => {
                "its token is for a hub with another CA".to_owned()
            }
            None => "the hub does not know its token".to_owned(),
            Some(record) if record.is_used_up() => "its token has been used".to_owned(),
            Some(Record { expires, .. }) if now >= *expires => {
                format!("its token expired at {expires:.0}")
            }
            Some(_) => {
                return fault(
                    format!("{identity_problem}, though its token is good"),
                    "it enrols once it runs and reaches the hub, so clear the other faults",
                );
            }
        },
    };
    fault(
        format!("{identity_problem}, and {token}"),
        format!("{JOIN}; with Helm, set hub.token from `pennant token create NAME`"),
    )
}

async fn check_hub_address(
    deployment: &Value,
    given: Option<&HubUrl>,
    ca: Option<Digest>,
    connected: bool,
) -> (&'static str, Finding) {
    let unchecked = |why: &str| ("address", Finding::Unchecked(why.to_owned()));
    let own = items(&pods::container(deployment)["env"])
        .find(|variable| variable["name"] == "PENNANT_HUB")
        .and_then(|variable| variable["value"].as_str());
    let url = match (given, own.map(str::parse::<HubUrl>)) {
        (Some(url), _) => url.clone(),
        (None, Some(Ok(url))) => url,
        (None, Some(Err(error))) => {
            let what = format!("the agent's PENNANT_HUB is wrong: {error}");
            return (
                "address",
                fault(what, "set --hub-url, or the chart's hub.url"),
            );
        }
        (None, None) => {
            return unchecked("no Deployment names the hub; pass its address in --hub-url");
        }
    };
    match ca {
        _ if given.is_none() && url.to_string().contains(".svc:") => {
            unchecked(&format!("only pods can reach {url}"))
        }
        Some(ca) => try_dial(&url, ca, connected && given.is_none()).await,
        None => unchecked("with no token, the agent cannot tell the hub from anyone else"),
    }
}
