//! Checks an agent's key against its ManagedCluster, and claims its instance there.

use jiff::Timestamp;
use pennant_api::cluster::{ManagedCluster, Stream};
use pennant_proto::tls::CertificateSubject;
use pennant_runtime::{
    client::{self, Request},
    paths,
    watch::version_of,
};
use serde_json::json;
use tonic::Status;

use super::revoked;
use crate::{
    grpc::context::GrpcContext,
    plan::identity::{self, Admission, AgentIdentity},
};

pub fn unavailable(error: client::Error) -> Status {
    tracing::warn!(%error, "cannot use the cluster's objects");
    Status::unavailable("the hub cannot use its API server")
}

/// Reads the subject's ManagedCluster uncached. Fails unless it lists the subject's key.
pub async fn enrolled(
    ctx: &GrpcContext,
    subject: &CertificateSubject,
) -> Result<ManagedCluster, Status> {
    let read = Request::get(paths::cluster_path(&subject.cluster));
    let found: Option<ManagedCluster> = ctx.client.find(read).await.map_err(unavailable)?;
    let managed = match found.filter(|it| it.metadata.deletion_timestamp.is_none()) {
        Some(managed) if managed.spec.accepts(&subject.key) => return Ok(managed),
        other => other,
    };
    ctx.counters.bad_keys.inc();
    let is_first_refusal = |it: &ManagedCluster| {
        it.spec.enrolled_keys.is_empty()
            && it.status.as_ref().is_none_or(|it| it.refused_at.is_none())
    };
    if managed.is_some_and(|it| is_first_refusal(&it)) {
        let patch = json!({"status": {"refusedAt": format!("{:.0}", Timestamp::now())}});
        let path = format!("{}/status", paths::cluster_path(&subject.cluster));
        // If this write fails, the agent's next connection attempt repeats it.
        drop(ctx.client.run(Request::merge_patch(path, &patch)).await);
    }
    Err(revoked(&subject.cluster))
}

/// Binds a key that version 0.1.0 enrolled, with no cluster ID, to the first cluster to use it.
async fn bind_key(
    ctx: &GrpcContext,
    subject: &CertificateSubject,
    managed: &mut ManagedCluster,
    cluster_id: &str,
) -> Result<(), client::Error> {
    let sha256 = subject.key.to_string();
    let unbound = (managed.spec.enrolled_keys.iter())
        .position(|it| it.sha256 == sha256 && it.cluster_id.is_empty());
    if let Some(n) = unbound.filter(|_| !cluster_id.is_empty()) {
        let operations = client::assign(
            &format!("/spec/enrolledKeys/{n}/clusterId"),
            json!(cluster_id),
        );
        let version = version_of(&managed.metadata).to_string();
        *managed = ctx
            .client
            .send(Request::guarded_patch(
                paths::cluster_path(&subject.cluster),
                &version,
                operations,
            ))
            .await?;
    }
    Ok(())
}

/// Records the stream in the ManagedCluster's status, and returns the new resourceVersion.
pub async fn claim(
    ctx: &GrpcContext,
    subject: &CertificateSubject,
    mut managed: ManagedCluster,
    agent: AgentIdentity<'_>,
    stream: &Stream,
) -> Result<u64, Status> {
    loop {
        match try_claim(ctx, subject, managed, agent, stream).await {
            Err(error) if error.is_conflict() => managed = enrolled(ctx, subject).await?,
            other => return other.map_err(unavailable)?,
        }
    }
}

async fn try_claim(
    ctx: &GrpcContext,
    subject: &CertificateSubject,
    mut managed: ManagedCluster,
    agent: AgentIdentity<'_>,
    stream: &Stream,
) -> Result<Result<u64, Status>, client::Error> {
    bind_key(ctx, subject, &mut managed, agent.cluster_id).await?;
    let Some(key) = managed.spec.key(&subject.key) else {
        return Ok(Err(revoked(&subject.cluster)));
    };
    let before = managed.status.take().unwrap_or_default();
    let mut status = before.clone();
    let entry = status.entry(&key.instance);
    let admission = identity::admit(entry, key, agent, Timestamp::now());
    entry.stream = (admission == Admission::Admit).then(|| stream.clone());
    let refusal = Status::permission_denied(identity::conflict_message(&subject.cluster));
    if admission == Admission::Refuse && status == before {
        return Ok(Err(refusal));
    }
    let path = format!("{}/status", paths::cluster_path(&subject.cluster));
    let patch = json!({
        "metadata": {"resourceVersion": managed.metadata.resource_version},
        "status": {"instances": status.instances},
    });
    let stored: ManagedCluster = ctx.client.send(Request::merge_patch(&path, &patch)).await?;
    Ok(match admission {
        Admission::Refuse => Err(refusal),
        Admission::Admit => Ok(version_of(&stored.metadata)),
    })
}
