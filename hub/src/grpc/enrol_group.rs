//! Enrols a new cluster with a group token.
//!
//! The hub claims a place in the token for the name and the key, creates the ManagedCluster, and
//! marks the place spent. An agent that got no answer can repeat the call at any point.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pennant_api::{
    cluster::{ClusterSpec, EnrolledKey, ManagedCluster},
    digest::Digest,
    names,
    token::{Grant, Group, Record, TokenState},
};
use pennant_proto::v1::EnrolRequest;
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};

use super::{
    context::GrpcContext,
    refusal::{Error, Refusal},
};

/// The longest group name that leaves room for a dash and eight characters of the cluster's ID.
const PREFIX_BYTES: usize = 54;

/// What the hub has under a cluster's name.
#[derive(Clone, Copy, PartialEq)]
enum Existing {
    Nothing,
    /// The ManagedCluster has the caller's key.
    Own,
    /// A ManagedCluster, or only a namespace, which may hold another cluster's works and values.
    Other,
}

/// Returns the cluster's name. `token_path` is that of the token's Secret.
pub async fn enrol(
    ctx: &GrpcContext,
    token_path: &str,
    group: &Group,
    request: &EnrolRequest,
    (key, new): (Digest, EnrolledKey),
) -> Result<String, Error> {
    let name = name_of(group, request)?;
    let claiming = async {
        let existing = existing(ctx, &name, key).await?;
        let claim =
            |group: &Group, expires| claim(group, &name, key, existing, expires, Timestamp::now());
        update(ctx, token_path, &name, |group, expires| {
            claim(group, expires).map(Some)
        })
        .await?;
        Ok::<_, Error>(existing)
    };
    if claiming.await? == Existing::Nothing {
        let mut cluster = ManagedCluster::new(
            &name,
            ClusterSpec {
                enrolled_keys: vec![new],
                ..ClusterSpec::default()
            },
        );
        let own = [
            (names::NAME_LABEL, &name),
            (names::GROUP_LABEL, &group.name),
        ];
        let own = own.map(|(label, value)| (label.to_owned(), value.clone()));
        cluster.metadata.labels = Some(group.labels.clone().into_iter().chain(own).collect());
        let create = Request::create(paths::CLUSTERS, &cluster).query("fieldValidation", "Strict");
        match ctx.client.run(create).await {
            Err(error) if error.is_conflict() => {
                if existing(ctx, &name, key).await? != Existing::Own {
                    update(ctx, token_path, &name, |_, _| Ok(None)).await?;
                    return Err(Refusal::NameExists(name).into());
                }
            }
            other => other?,
        }
    }
    match update(ctx, token_path, &name, |_, _| {
        Ok(Some(TokenState::Spent(key)))
    })
    .await
    {
        // The token has been revoked since, but the cluster has joined and needs its certificate.
        Ok(()) | Err(Error::Refused(Refusal::Unknown)) => Ok(name),
        Err(error) => Err(error),
    }
}

/// Without a name of its own, a cluster is named after the group and its ID.
fn name_of(group: &Group, request: &EnrolRequest) -> Result<String, Refusal> {
    let name = match request.cluster_name.as_str() {
        "" => {
            let prefix = group.name.get(..PREFIX_BYTES).unwrap_or(&group.name);
            format!(
                "{prefix}-{}",
                request.cluster_id.get(..8).ok_or(Refusal::NoName)?
            )
        }
        given => given.to_owned(),
    };
    match request.previous_cluster.as_str() {
        _ if !names::is_label(&name) => Err(Refusal::NoName),
        previous if previous.is_empty() || previous == name => Ok(name),
        _ => Err(Refusal::OtherName(name)),
    }
}

async fn existing(ctx: &GrpcContext, name: &str, key: Digest) -> Result<Existing, Error> {
    let cluster = ctx
        .client
        .find::<ManagedCluster>(Request::get(paths::cluster_path(name)));
    let namespace = ctx
        .client
        .find::<Meta>(Request::get(paths::namespace_path(name)).metadata());
    Ok(match tokio::try_join!(cluster, namespace)? {
        (Some(cluster), _) if cluster.spec.accepts(&key) => Existing::Own,
        (None, None) => Existing::Nothing,
        _ => Existing::Other,
    })
}

/// Returns the state that the cluster's place in the token is to have.
fn claim(
    group: &Group,
    name: &str,
    key: Digest,
    existing: Existing,
    expires: Timestamp,
    now: Timestamp,
) -> Result<TokenState, Refusal> {
    match (group.joined.get(name).copied(), existing) {
        (Some(own @ (TokenState::Claimed(by) | TokenState::Spent(by))), Existing::Own)
            if by == key =>
        {
            Ok(own)
        }
        _ if now >= expires => Err(Refusal::Expired(expires)),
        (Some(own @ TokenState::Claimed(by)), Existing::Nothing) if by == key => Ok(own),
        // A spent place must not bring back a cluster that has since been removed.
        (Some(_), _) | (None, Existing::Own | Existing::Other) => {
            Err(Refusal::NameExists(name.to_owned()))
        }
        (None, Existing::Nothing) if group.joined.len() >= group.max => {
            Err(Refusal::Full(group.max))
        }
        (None, Existing::Nothing) => Ok(TokenState::Claimed(key)),
    }
}

/// Changes one cluster's place in the token. `None` gives the place up.
async fn update(
    ctx: &GrpcContext,
    token_path: &str,
    name: &str,
    next: impl Fn(&Group, Timestamp) -> Result<Option<TokenState>, Refusal>,
) -> Result<(), Error> {
    // The resourceVersion guards against other replicas. This keeps one from racing itself.
    let _turn = ctx.tokens.group_writes.lock().await;
    loop {
        let secret: Option<Secret> = ctx.client.find(Request::get(token_path)).await?;
        let secret = secret.ok_or(Refusal::Unknown)?;
        let mut record = Record::read(&secret).ok_or(Refusal::Unknown)?;
        let Grant::Group(group) = &mut record.grant else {
            return Err(Refusal::Unknown.into());
        };
        let state = next(group, record.expires)?;
        if state == group.joined.remove(name) {
            return Ok(());
        }
        group.joined.extend(state.map(|it| (name.to_owned(), it)));
        let replace = Request::replace(token_path, &record.to_secret(secret.metadata));
        match ctx.client.run(replace).await {
            Err(error) if error.is_conflict() => {}
            other => return Ok(other?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Existing::*, *};

    #[test]
    fn a_place_is_for_one_name_and_one_key_and_is_never_used_twice() {
        let (own, other) = (Digest::of(b"own"), Digest::of(b"other"));
        let (claimed, spent) = (TokenState::Claimed, TokenState::Spent);
        for (joined, existing, is_expired, wanted) in [
            (None, Nothing, false, "Claimed"),
            (None, Nothing, true, "Expired"),
            (None, Other, false, "NameExists"),
            (Some(("b", spent(other))), Nothing, false, "Full"),
            (Some(("a", claimed(own))), Nothing, false, "Claimed"),
            (Some(("a", claimed(other))), Nothing, false, "NameExists"),
            (Some(("a", spent(own))), Own, true, "Spent"),
            (Some(("a", spent(own))), Nothing, false, "NameExists"),
            (Some(("a", spent(own))), Other, false, "NameExists"),
        ] {
            let joined = joined
                .map(|(name, state)| (name.to_owned(), state))
                .into_iter()
                .collect();
            let group = Group {
                name: "g".into(),
                max: 1,
                labels: [].into(),
                joined,
            };
            let expires = if is_expired {
                Timestamp::MIN
            } else {
                Timestamp::MAX
            };
            let found = format!(
                "{:?}",
                claim(&group, "a", own, existing, expires, Timestamp::UNIX_EPOCH)
            );
            assert!(found.contains(wanted), "{wanted}: {found}");
        }
    }
}
