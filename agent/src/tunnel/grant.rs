//! Creates and removes the RBAC objects of one session.
//!
//! The rights are bound to a group with a random name, which nobody is in. A ServiceAccount of the
//! session's own may impersonate that group and the person, and may do nothing else, so a request
//! that loses its impersonation headers gets nowhere. The account is created first and deleted
//! last, so it marks what a crash has left.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::rbac::v1::PolicyRule;
use pennant_api::{instance, session::USER_PREFIX};
use pennant_runtime::{
    backoff::Backoff,
    client::{self, Meta, Request},
    lease::PROCESS,
    log_once::LogOnce,
    paths::escape,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::policy::{self, RBAC, Rules};
use crate::cluster::{
    ApiResult,
    writer::{OwnObject, Writer},
};
use crate::labels::SESSION as SESSION_LABEL;

const PROCESS_LABEL: &str = "pennant.dev/process";
const WRITES_AT_ONCE: usize = 8;

/// Whom a session's requests run as.
#[derive(Clone)]
pub struct Identity {
    pub account: String,
    pub user: String,
    pub group: String,
}

pub struct Grant {
    writer: Arc<Writer>,
    identity: Identity,
    rules: Rules,
    /// The namespaces that have no role, since they are gone or are being deleted.
    skipped: Vec<String>,
}

impl Grant {
    /// Writes nothing yet.
    pub fn new(writer: Arc<Writer>, person: &str) -> Self {
        let id = format!("{:032x}", rand::random::<u128>());
        let identity = Identity {
            account: format!("pennant-session-{id}"),
            user: format!("{USER_PREFIX}{person}"),
            group: format!("pennant-session:{id}"),
        };
        Self {
            writer,
            identity,
            rules: Rules::new(),
            skipped: Vec::new(),
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Returns the rules that have been granted, by namespace.
    pub fn rules(&self) -> impl Iterator<Item = (&String, &Vec<PolicyRule>)> {
        (self.rules.iter()).filter(|(namespace, _)| !self.skipped.contains(namespace))
    }

    pub async fn create(&mut self, rules: Rules) -> Result<(), String> {
        let (
            writer,
            Identity {
                account,
                user,
                group,
            },
        ) = (&self.writer, &self.identity);
        let labels = json!({
            SESSION_LABEL: account, PROCESS_LABEL: *PROCESS, instance::LABEL: writer.instance,
        });
        let object = json!({"metadata": {"name": account, "labels": labels}});
        let create = Request::create(accounts_path(&writer.namespace), &object).metadata();
        writer.write::<IgnoredAny>(create).await.map_err(explain)?;

        let impersonation = [
            policy::rule("", &["users"], &["impersonate"], &[user]),
            policy::rule("", &["groups"], &["impersonate"], &[group]),
        ];
        let subject =
            json!({"kind": "ServiceAccount", "namespace": writer.namespace, "name": account});
        let name = format!("{account}-impersonator");
        // An agent that may not write across the cluster fails here, before it has roles to clean up.
        self.bind("", &name, &impersonation, subject)
            .await
            .map_err(explain)?;
        self.update(rules).await
    }

    /// Follows a change of the work's objects.
    pub async fn update(&mut self, mut rules: Rules) -> Result<(), String> {
        for namespace in self.rules.keys() {
            rules.entry(namespace.clone()).or_default();
        }
        if rules != self.rules || !self.skipped.is_empty() {
            self.skipped = self.bind_changed(&rules).await.map_err(explain)?;
            self.rules = rules;
        }
        Ok(())
    }

    /// Returns the namespaces that could not have a role. Every write has ended by then.
    async fn bind_changed(&self, rules: &Rules) -> ApiResult<Vec<String>> {
        let Identity { account, group, .. } = &self.identity;
        let bind = |namespace: String| async move {
            let subject = json!({"kind": "Group", "apiGroup": RBAC, "name": group});
            let wanted = rules.get(&namespace).map_or(&[][..], Vec::as_slice);
            match self.bind(&namespace, account, wanted, subject).await {
                Err(error) if is_namespace_gone(&error) => Ok(Some(namespace)),
                other => other.map(|()| None),
            }
        };
        let is_due =
            |it: &&String| self.rules.get(*it) != rules.get(*it) || self.skipped.contains(it);
        let due: Vec<String> = rules.keys().filter(is_due).cloned().collect();
        let writing = futures::stream::iter(due)
            .map(bind)
            .buffer_unordered(WRITES_AT_ONCE);
        let outcomes: Vec<_> = writing.collect().await;
        outcomes.into_iter().filter_map(Result::transpose).collect()
    }

    /// Applies a role and its binding, in a namespace or, with the empty name, in the cluster.
    async fn bind(
        &self,
        namespace: &str,
        name: &str,
        rules: &[PolicyRule],
        subject: Value,
    ) -> ApiResult<()> {
        let role = if namespace.is_empty() {
            "ClusterRole"
        } else {
            "Role"
        };
        let reference = json!({"apiGroup": RBAC, "kind": role, "name": name});
        for (kind, mut object) in [
            (role.to_owned(), json!({"rules": rules})),
            (
                format!("{role}Binding"),
                json!({"roleRef": reference, "subjects": [subject]}),
            ),
        ] {
            let path = format!(
                "{}/{name}",
                rbac_path(&format!("{}s", kind.to_lowercase()), namespace)
            );
            object["apiVersion"] = format!("{RBAC}/v1").into();
            object["kind"] = kind.into();
            object["metadata"] =
                json!({"name": name, "labels": {SESSION_LABEL: self.identity.account}});
            let apply = Request::apply(path, &object).query("fieldManager", "pennant-agent");
            self.writer
                .write::<IgnoredAny>(apply.query("force", "true").metadata())
                .await?;
        }
        Ok(())
    }

    pub async fn remove(self) {
        retrying(|| remove(&self.writer, &self.identity.account)).await;
    }
}

fn explain(error: client::Error) -> String {
    match error.code() {
        // The server lists every right that the agent lacks, which takes many lines.
        Some(403) => format!(
            "the agent may not grant a session its rights, so give it a role that may: {}",
            error
                .to_string()
                .lines()
                .take(2)
                .collect::<Vec<_>>()
                .join(" ")
        ),
        _ => format!("the agent cannot grant the session its rights: {error}"),
    }
}

fn is_namespace_gone(error: &client::Error) -> bool {
    let client::Error::Api(status) = error else {
        return false;
    };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    error.is_not_found() || causes.any(|cause| cause.reason == "NamespaceTerminating")
}

pub fn accounts_path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{}/serviceaccounts", escape(namespace))
}

fn rbac_path(resource: &str, namespace: &str) -> String {
    match namespace {
        "" => format!("/apis/{RBAC}/v1/{resource}"),
        _ => format!(
            "/apis/{RBAC}/v1/namespaces/{}/{resource}",
            escape(namespace)
        ),
    }
}

/// Removes the grants of this instance's earlier processes.
pub async fn remove_leftovers(writer: Arc<Writer>) {
    let (label, instance) = (instance::LABEL, &writer.instance);
    let selector = format!(
        "{SESSION_LABEL},{label}={instance},{PROCESS_LABEL}!={}",
        *PROCESS
    );
    let writer = &*writer;
    retrying(|| {
        let list = Request::get(accounts_path(&writer.namespace)).query("labelSelector", &selector);
        async move {
            for Meta { metadata } in find(writer, list).await? {
                remove(writer, &metadata.name.unwrap_or_default()).await?;
                tracing::info!("removed the roles of a session that had ended");
            }
            Ok(())
        }
    })
    .await;
}

/// An agent that may not list a kind is taken to have created none of it.
async fn find(writer: &Writer, list: Request) -> ApiResult<Vec<Meta>> {
    match writer.client.metadata(list).await {
        Err(error) if error.code() == Some(403) => Ok(Vec::new()),
        other => other,
    }
}

/// Finds the objects by their label, since a write whose answer was lost may have made one.
async fn remove(writer: &Writer, account: &str) -> ApiResult<()> {
    let selector = format!("{SESSION_LABEL}={account}");
    for resource in [
        "clusterrolebindings",
        "rolebindings",
        "clusterroles",
        "roles",
    ] {
        let list = Request::get(rbac_path(resource, "")).query("labelSelector", &selector);
        let delete = |Meta { metadata }| async move {
            let collection = rbac_path(resource, &metadata.namespace.unwrap_or_default());
            let path = format!(
                "{collection}/{}",
                escape(&metadata.name.unwrap_or_default())
            );
            writer.delete_own(OwnObject::Grant(&path)).await
        };
        let found = futures::stream::iter(find(writer, list).await?).map(Ok);
        found
            .try_for_each_concurrent(WRITES_AT_ONCE, delete)
            .await?;
    }
    let path = format!("{}/{}", accounts_path(&writer.namespace), escape(account));
    writer.delete_own(OwnObject::Grant(&path)).await
}

async fn retrying<F: Future<Output = ApiResult<()>>>(attempt: impl Fn() -> F) {
    let mut retry = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));
    let mut log_once = LogOnce::default();
    while let Err(error) = attempt().await {
        if log_once.should_log(&error.to_string()) {
            tracing::warn!(%error, "cannot remove the roles of a session");
        }
        if !error.is_transient() {
            return;
        }
        retry.sleep().await;
    }
}
