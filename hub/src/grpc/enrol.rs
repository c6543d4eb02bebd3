//! Exchanges a join token for a certificate.
//!
//! The hub claims the token for the key, adds the key to the ManagedCluster, and marks the token
//! spent. An agent that got no answer can repeat the call with the same key at any point.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ObjectMeta};
use pennant_api::{
    cluster::{EnrolledKey, ManagedCluster},
    digest::Digest,
    instance::Instance,
    token::{ClusterGrant, Grant, Record, Token, TokenState},
};
use pennant_proto::v1::{EnrolRequest, EnrolResponse};
use pennant_runtime::{client::Request, paths};
use serde_json::json;

use super::{
    context::GrpcContext,
    enrol_group,
    refusal::{Error, Refusal},
};
use crate::{ca::AgentKey, plan::identity};

pub async fn enrol(ctx: &GrpcContext, request: &EnrolRequest) -> Result<EnrolResponse, Error> {
    let token: Token = request.token.parse().map_err(|_| Refusal::Unknown)?;
    let agent_key = AgentKey::from_request(&request.signing_request).ok_or(Error::BadRequest)?;
    let instance: Instance = request.instance.parse().map_err(|_| Error::BadRequest)?;
    let (key, authority) = (agent_key.fingerprint(), ctx.ca.get());

    let token_path = paths::secret_path(&ctx.namespace, &token.secret_name());
    let found = ctx.client.find(Request::get(&token_path)).await?;
    let secret: Secret = found.ok_or(Refusal::Unknown)?;
    let record = (Record::read(&secret))
        .filter(|record| record.matches(&token) && authority.is_known_as(token.ca))
        .ok_or(Refusal::Unknown)?;

    if request.cluster_id.len() > identity::ID_BYTES {
        return Err(Error::BadRequest);
    }
    let new = EnrolledKey {
        sha256: key.to_string(),
        instance: instance.clone(),
        cluster_id: request.cluster_id.clone(),
    };
    let (cluster, replaces) = match &record.grant {
        Grant::Group(group) => (
            enrol_group::enrol(ctx, &token_path, group, request, (key, new)).await?,
            false,
        ),
        Grant::Cluster(grant) => {
            let stored = (&record, secret.metadata);
            enrol_one(ctx, &token_path, stored, grant, request, (key, new)).await?;
            (grant.cluster.clone(), grant.replaces)
        }
    };
    Ok(EnrolResponse {
        certificate_pem: authority.sign(&agent_key, &cluster)?,
        cluster,
        instance: instance.wire(),
        replaces,
    })
}

async fn enrol_one(
    ctx: &GrpcContext,
    token_path: &str,
    (record, metadata): (&Record, ObjectMeta),
    grant: &ClusterGrant,
    request: &EnrolRequest,
    (key, new): (Digest, EnrolledKey),
) -> Result<(), Error> {
    if !["", &grant.cluster].contains(&request.cluster_name.as_str()) {
        return Err(Refusal::WrongName(grant.cluster.clone()).into());
    }
    let cluster_path = paths::cluster_path(&grant.cluster);
    let cluster: Option<ManagedCluster> = ctx.client.find(Request::get(&cluster_path)).await?;
    let cluster = cluster
        .filter(|cluster| cluster.metadata.deletion_timestamp.is_none())
        .ok_or_else(|| Refusal::NoCluster(grant.cluster.clone()))?;
    let enrolled = cluster.spec.instance_with(&key) == Some(&new.instance);
    admit(grant.used, record.expires, key, enrolled, Timestamp::now())?;
    let keys = |cluster: &ManagedCluster| {
        keys_after(
            &cluster.spec.enrolled_keys,
            &new,
            &request.previous_cluster,
            grant,
        )
    };
    // Check before the claim, so that use on the wrong cluster does not spend the token.
    keys(&cluster)?;
    if grant.used == TokenState::Spent(key) {
        return Ok(());
    }
    // The Secret's resourceVersion lets only one of two racing keys through.
    let mark = |used, metadata| {
        let mut record = record.clone();
        record.grant = Grant::Cluster(ClusterGrant {
            used,
            ..grant.clone()
        });
        Request::replace(token_path, &record.to_secret(metadata))
    };
    let claimed: Secret = ctx
        .client
        .send(mark(TokenState::Claimed(key), metadata))
        .await?;
    add_key(ctx, cluster, keys).await?;
    Ok(ctx
        .client
        .run(mark(TokenState::Spent(key), claimed.metadata))
        .await?)
}

/// Replaces the instance's key with `new`. `previous` is the agent's earlier cluster name.
fn keys_after(
    keys: &[EnrolledKey],
    new: &EnrolledKey,
    previous: &str,
    token: &ClusterGrant,
) -> Result<Vec<EnrolledKey>, Refusal> {
    let others = || keys.iter().filter(|known| known.sha256 != new.sha256);
    let is_on_other_cluster =
        |known: &EnrolledKey| identity::is_on_other_cluster(known, &new.cluster_id);
    // Without both cluster IDs, only `previous` shows that an agent replaces its own key.
    let is_unproven = |known: &EnrolledKey| {
        known.instance == new.instance
            && previous.is_empty()
            && (known.cluster_id.is_empty() || new.cluster_id.is_empty())
    };
    if !token.replaces && !previous.is_empty() && previous != token.cluster {
        return Err(Refusal::OtherName(token.cluster.clone()));
    }
    if !token.replaces && others().any(|known| is_on_other_cluster(known) || is_unproven(known)) {
        return Err(Refusal::NameTaken(token.cluster.clone()));
    }
    let staying =
        others().filter(|known| known.instance != new.instance && !is_on_other_cluster(known));
    Ok(staying.chain([new]).cloned().collect())
}

async fn add_key(
    ctx: &GrpcContext,
    mut cluster: ManagedCluster,
    keys: impl Fn(&ManagedCluster) -> Result<Vec<EnrolledKey>, Refusal>,
) -> Result<(), Error> {
    let path = paths::cluster_path(&cluster.name_any());
    loop {
        let keys = keys(&cluster)?;
        let version = cluster.metadata.resource_version;
        let patch =
            json!({"metadata": {"resourceVersion": version}, "spec": {"enrolledKeys": keys}});
        // An older CRD would silently drop `instance`, and make this the default instance's key.
        let call = Request::merge_patch(&path, &patch).query("fieldValidation", "Strict");
        match ctx.client.run(call).await {
            Err(error) if error.is_conflict() => {
                cluster = ctx.client.send(Request::get(&path)).await?
            }
            other => return Ok(other?),
        }
    }
}

fn admit(
    used: TokenState,
    expires: Timestamp,
    key: Digest,
    enrolled: bool,
    now: Timestamp,
) -> Result<(), Refusal> {
    match used {
        // A spent token must not bring back a key that has since been revoked or replaced.
        TokenState::Spent(by) if by == key && enrolled => Ok(()),
        TokenState::Spent(_) => Err(Refusal::Used),
        TokenState::Claimed(by) if by != key => Err(Refusal::Used),
        _ if now >= expires => Err(Refusal::Expired(expires)),
        TokenState::Fresh | TokenState::Claimed(_) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_replacing_token_moves_a_name_between_clusters() {
        // A key is `<instance>@<cluster ID>`.
        let key = |n: usize, text: &str| {
            let (instance, cluster_id) = text.split_once('@').unwrap();
            EnrolledKey {
                sha256: n.to_string(),
                instance: instance.parse().unwrap(),
                cluster_id: cluster_id.into(),
            }
        };
        let count = |enrolled: &[&str], new, previous, replaces| {
            let token = ClusterGrant::new("edge-1", replaces);
            let keys: Vec<_> = enrolled
                .iter()
                .enumerate()
                .map(|(n, it)| key(n, it))
                .collect();
            keys_after(&keys, &key(9, new), previous, &token).map(|keys| keys.len())
        };
        let taken = || Err(Refusal::NameTaken("edge-1".into()));
        assert_eq!(count(&["a@x", "b@x"], "a@x", "", false), Ok(2));
        assert_eq!(count(&["a@x"], "a@y", "edge-1", false), taken());
        assert_eq!(count(&["a@x"], "b@y", "", false), taken());
        assert_eq!(count(&["a@x", "b@x"], "a@y", "edge-2", true), Ok(1));
        assert_eq!(
            count(&[], "a@y", "edge-2", false),
            Err(Refusal::OtherName("edge-1".into()))
        );
        assert_eq!(count(&["a@"], "a@x", "", false), taken());
        assert_eq!(count(&["a@x"], "a@", "", false), taken());
        assert_eq!(count(&["a@"], "a@x", "edge-1", false), Ok(1));
        assert_eq!(count(&["a@"], "b@", "", false), Ok(2));
    }

    #[test]
    fn a_token_enrols_one_key_once() {
        let (key, other) = (Digest::of(b"key"), Digest::of(b"other"));
        let end = Timestamp::from_second(100).unwrap();
        let verdict = |used, enrolled, second| {
            admit(
                used,
                end,
                key,
                enrolled,
                Timestamp::from_second(second).unwrap(),
            )
        };
        assert_eq!(verdict(TokenState::Fresh, false, 99), Ok(()));
        assert_eq!(
            verdict(TokenState::Fresh, false, 100),
            Err(Refusal::Expired(end))
        );
        assert_eq!(verdict(TokenState::Claimed(key), false, 99), Ok(()));
        assert_eq!(
            verdict(TokenState::Claimed(other), false, 99),
            Err(Refusal::Used)
        );
        assert_eq!(verdict(TokenState::Spent(key), true, 200), Ok(()));
        assert_eq!(
            verdict(TokenState::Spent(key), false, 99),
            Err(Refusal::Used)
        );
        assert_eq!(
            verdict(TokenState::Spent(other), true, 99),
            Err(Refusal::Used)
        );
    }
}
