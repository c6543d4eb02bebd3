//! The agent's own checks: its token or identity, its way to the hub, and what the hub says of it.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use pennant_api::{
    cluster::ManagedCluster,
    digest::Digest,
    token::{Malformed, Record, Token, Use},
};
use pennant_proto::dial::HubUrl;
use pennant_runtime::paths;
use serde_json::Value;

use super::{
    hub::{JOIN, try_dial, versions},
    report::{Finding, Report, fault},
};
use crate::{
    install::{
        identity,
        identity::{Identity, instance_is_connected},
        objects, pods,
        site::{Site, items},
    },
    token::{Authority, published_ca},
};

/// What the agent has to show the hub.
struct Papers {
    identity: Option<Identity>,
    token: Option<Result<Token, Malformed>>,
}

/// What the hub has on those papers.
struct Files {
    ca: Authority,
    cluster: Option<ManagedCluster>,
    token: Option<Record>,
}

pub async fn examine(
    site: &Site,
    hub: anyhow::Result<Site>,
    given: Option<&HubUrl>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let (deployment, papers) = match read_papers(site).await {
        Ok(found) => found,
        Err(error) => return report.add("token", Err(error)),
    };
    let found = async {
        let hub = hub?;
        anyhow::Ok((read_files(&hub, &papers).await?, hub))
    };
    let found = found.await;
    let files = found.as_ref().ok().map(|(files, _)| files);
    report.add("token", Ok(enrolment(&papers, files, Timestamp::now())))?;

    let record = files.and_then(|files| files.cluster.as_ref());
    let listed = |record: &&ManagedCluster| {
        papers
            .identity
            .as_ref()
            .is_some_and(|it| it.is_listed_in(record))
    };
    let record = record.filter(listed);
    let connected = record.is_some_and(|record| instance_is_connected(record, &site.instance));
    let token = papers.token.as_ref().and_then(|token| token.as_ref().ok());
    let ca = (papers.identity.as_ref().map(|it| it.ca)).or(token.map(|it| it.ca));
    let (topic, finding) = way_to_hub(&deployment, given, ca, connected).await;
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

async fn read_papers(site: &Site) -> anyhow::Result<(Value, Papers)> {
    let deployment = site.deployment().await?.unwrap_or_default();
    let name = items(&deployment["spec"]["template"]["spec"]["volumes"])
        .find(|volume| volume["name"] == "token")
        .and_then(|volume| volume["secret"]["secretName"].as_str());
    let path = paths::secret_path(
        &site.namespace,
        name.unwrap_or(&objects::token_secret(&site.instance)),
    );
    let token = (site.read::<Secret>(path).await?)
        .and_then(|secret| secret.data?.remove("token"))
        .map(|text| String::from_utf8_lossy(&text.0).parse());
    let identity = Identity::read(site).await?;
    Ok((deployment, Papers { identity, token }))
}

async fn read_files(hub: &Site, papers: &Papers) -> anyhow::Result<Files> {
    let Some(ca) = published_ca(hub).await? else {
        anyhow::bail!("no hub has published its CA in {}", hub.namespace);
    };
    let token = match &papers.token {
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
    let cluster = match &papers.identity {
        Some(identity) => identity::record(hub, &identity.cluster).await?,
        None => None,
    };
    Ok(Files { ca, cluster, token })
}

fn enrolment(papers: &Papers, files: Option<&Files>, now: Timestamp) -> Finding {
    let standing = match &papers.identity {
        None => "the agent has not enrolled".to_owned(),
        Some(identity) => {
            match files.and_then(|files| identity.flaw(&files.ca, files.cluster.as_ref())) {
                Some(flaw) => flaw.to_owned(),
                None => {
                    return Finding::Fine(format!(
                        "the agent has enrolled as {}",
                        identity.cluster
                    ));
                }
            }
        }
    };
    let token = match (&papers.token, files) {
        (None, _) => "it has no token".to_owned(),
        (Some(Err(malformed)), _) => format!("what its Secret holds is {malformed}"),
        (Some(Ok(_)), None) => "only the hub knows whether its token is good".to_owned(),
        (Some(Ok(token)), Some(files)) => match &files.token {
            _ if !files.ca.known_as.contains(&token.ca) => {
                "its token is for a hub with another CA".to_owned()
            }
            None => "the hub does not know its token".to_owned(),
            Some(Record {
                used: Use::Spent(_),
                ..
            }) => "its token has been used".to_owned(),
            Some(Record { expires, .. }) if now >= *expires => {
                format!("its token expired at {expires:.0}")
            }
            Some(_) => {
                return fault(
                    format!("{standing}, though its token is good"),
                    "it enrols once it runs and reaches the hub, so clear the other faults",
                );
            }
        },
    };
    fault(
        format!("{standing}, and {token}"),
        format!("{JOIN}; with Helm, set hub.token from `pennant token create NAME`"),
    )
}

async fn way_to_hub(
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
