//! One side's install on one cluster: who owns it, and putting it there or taking it away.

use std::ops::Deref;

use anyhow::{Context, bail, ensure};
use jiff::SignedDuration;
use pennant_api::{Side, VERSION, instance::Instance, names};
use pennant_runtime::{
    client::{Meta, Request},
    content, kubernetes, lease, paths,
    paths::escape,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    flags::{ManagedArgs, PodArgs},
    leases, objects, settings,
};
use crate::{
    client::ClusterClient,
    flags::Connection,
    ops::wait::{Progress, wait_for},
};

/// Whoever installed a server, if this program did not.
pub struct ForeignOwner {
    /// Says who, and of which object.
    pub claim: String,
    /// The arguments that name its Helm release.
    release: Option<String>,
}

impl ForeignOwner {
    fn of(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let manager = metadata["labels"][objects::MANAGED_BY].as_str();
        let note = |key: &str| metadata["annotations"][key].as_str();
        let what = describe(object);
        match note(names::HELM_RELEASE).zip(note(names::HELM_NAMESPACE)) {
            Some((name, namespace)) => Some(Self {
                claim: format!("{what} belongs to the Helm release {name}"),
                release: Some(format!("{name} --namespace {namespace}")),
            }),
            None if manager == Some(objects::MANAGER) => None,
            None => Some(Self {
                claim: format!("{what} was installed by another tool"),
                release: None,
            }),
        }
    }

    /// How to `upgrade` or `uninstall` it.
    pub fn how_to(&self, verb: &str) -> String {
        match &self.release {
            Some(release) if verb == "upgrade" => format!("run `helm upgrade {release} CHART`"),
            Some(release) => format!("run `helm {verb} {release}`"),
            None => format!("{verb} it with that tool"),
        }
    }
}

pub struct Installation {
    hub: ClusterClient,
    /// The default one, for the hub's side.
    pub instance: Instance,
}

impl Deref for Installation {
    type Target = ClusterClient;

    fn deref(&self) -> &ClusterClient {
        &self.hub
    }
}

impl Installation {
    /// That side on the cluster of `--context`.
    pub async fn connect(flags: &Connection, side: Side) -> anyhow::Result<Self> {
        Self::at(flags, flags.context.as_deref(), side).await
    }

    /// The hub, for a command whose `--context` is a managed cluster.
    pub async fn connect_hub_context(
        flags: &Connection,
        managed: &ManagedArgs,
    ) -> anyhow::Result<Self> {
        let server = Self::at(flags, managed.hub_context.as_deref(), Side::Hub).await;
        server.context("cannot use the hub's context, which is the current one or --hub-context")
    }

    /// The agent, on a cluster that is never taken for granted.
    pub async fn connect_managed(flags: &Connection) -> anyhow::Result<Self> {
        ensure!(
            flags.context.is_some(),
            "name the managed cluster with --context; the hub is the current context or --hub-context"
        );
        Self::connect(flags, Side::Agent).await
    }

    async fn at(flags: &Connection, context: Option<&str>, side: Side) -> anyhow::Result<Self> {
        Ok(Self {
            hub: ClusterClient::at(flags, context, side).await?,
            instance: Instance::default(),
        })
    }

    pub fn with_instance(self, flags: &ManagedArgs) -> Self {
        Self {
            instance: flags.instance.clone(),
            ..self
        }
    }

    /// `None` also if the kind is not served.
    pub async fn read<T: DeserializeOwned>(
        &self,
        path: impl AsRef<str>,
    ) -> anyhow::Result<Option<T>> {
        let found = self.api.find(Request::get(path.as_ref())).await;
        found.map_err(|error| self.explain(error))
    }

    /// The path of a collection in the server's namespace. `api` is as in `api/v1`.
    pub fn collection(&self, api: &str, plural: &str) -> String {
        format!("/{api}/namespaces/{}/{plural}", escape(&self.namespace))
    }

    pub fn name(&self) -> String {
        objects::name(self.side, &self.instance)
    }

    pub async fn deployment(&self) -> anyhow::Result<Option<Value>> {
        let all = self.collection("apis/apps/v1", "deployments");
        self.read(format!("{all}/{}", self.name())).await
    }

    /// Fails if the cluster's Kubernetes is too old for the server.
    pub async fn check_version(&self) -> anyhow::Result<()> {
        let refusal = kubernetes::refusal(&self.api, self.side).await;
        match refusal.map_err(|error| self.explain(error))? {
            Some(refusal) => bail!("nothing was changed, since {refusal}"),
            None => Ok(()),
        }
    }

    /// Whether the cluster has the CRDs of `side`.
    pub async fn serves(&self, side: Side) -> anyhow::Result<bool> {
        let groups: Option<Value> = self.read("/apis/pennant.dev/v1").await?;
        let served = groups.iter().flat_map(|it| items(&it["resources"]));
        let mut names = served.filter_map(|it| it["name"].as_str());
        Ok(names.any(|name| side.plurals().contains(&name)))
    }

    /// Whether the namespace has the Secret that says who the server is.
    pub async fn has_identity(&self) -> anyhow::Result<bool> {
        let name = match self.side {
            Side::Hub => names::CA.to_owned(),
            Side::Agent => self.instance.identity_secret(),
        };
        let path = paths::secret_path(&self.namespace, &name);
        Ok(self.read::<Meta>(path).await?.is_some())
    }

    /// Whether anything of the server is left to remove.
    pub async fn has_remains(&self) -> anyhow::Result<bool> {
        Ok(self.serves(self.side).await?
            || self.deployment().await?.is_some()
            || self.has_identity().await?)
    }

    async fn binding(&self, side: Side) -> anyhow::Result<Option<Value>> {
        let all = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
        self.read(format!("{all}/{}", objects::name(side, &self.instance)))
            .await
    }

    /// Fails if the server is in another namespace, since a cluster has one set of its roles.
    pub async fn owner(&self) -> anyhow::Result<Option<ForeignOwner>> {
        let (binding, side) = (self.binding(self.side).await?, self.side.name());
        let home = (binding.as_ref()).and_then(|it| it["subjects"][0]["namespace"].as_str());
        if let Some(home) = home.filter(|home| *home != self.namespace) {
            bail!(
                "this cluster's {side} is in the namespace {home}; pass --{side}-namespace {home}"
            );
        }
        let marks = self.deployment().await?.into_iter().chain(binding);
        Ok(marks
            .into_iter()
            .find_map(|object| ForeignOwner::of(&object)))
    }

    /// The settings of the last run. Fails if this program should not change the install.
    pub async fn settings<T: DeserializeOwned + Default>(
        &self,
        flags: &PodArgs,
    ) -> anyhow::Result<T> {
        if let Some(owner) = self.owner().await? {
            bail!(
                "{}, so nothing was changed; {}",
                owner.claim,
                owner.how_to("upgrade")
            );
        }
        let metadata = &self.deployment().await?.unwrap_or_default()["metadata"];
        let saved: Value = match metadata["annotations"][settings::ANNOTATION].as_str() {
            Some(text) => serde_json::from_str(text).unwrap_or_default(),
            None => json!({}),
        };
        if let Some(version) = metadata["labels"][objects::VERSION_LABEL].as_str() {
            // Its CRDs would lose fields, and the objects their values.
            ensure!(
                major_minor(version) <= major_minor(VERSION),
                "{} is at {version}, and this program at {VERSION}; use a `pennant` that is no older",
                self.name()
            );
            // The label is all that says which version runs.
            if let Some(image) = saved["pod"]["image"].as_str() {
                ensure!(
                    version == VERSION || flags.image.is_some(),
                    "{} runs {image}, which is at {version}; name the image of {VERSION} with --image",
                    self.name()
                );
            }
        }
        serde_json::from_value(saved).ok().with_context(|| {
            format!(
                "cannot read the annotation {} of the Deployment {}; remove it, and pass every flag again",
                settings::ANNOTATION,
                self.name()
            )
        })
    }

    /// Makes the namespace and the CRDs, and then applies `objects` in order.
    pub async fn install(&self, objects: &[Value], timeout: SignedDuration) -> anyhow::Result<()> {
        if self
            .read::<Meta>(paths::namespace_path(&self.namespace))
            .await?
            .is_none()
        {
            let namespace = json!({"metadata": {"name": self.namespace}});
            self.send::<Meta>(Request::create("/api/v1/namespaces", &namespace))
                .await?;
        }
        let crds = objects::with_keep_policy(self.side.crds());
        let other = self.binding(self.other_side()).await?;
        let beside_helm =
            other.is_some_and(|it| it["metadata"]["annotations"][names::HELM_RELEASE].is_string());
        for crd in &crds {
            if !self.instance.is_default() || (beside_helm && self.is_shared(crd)) {
                let live: Option<Value> = self.read(objects::path(crd)).await?;
                if live.is_some_and(|it| {
                    it["metadata"]["annotations"][names::HELM_RELEASE].is_string()
                }) {
                    continue;
                }
            }
            self.apply(crd).await?;
        }
        for crd in &crds {
            wait_for(timeout, async || {
                let live: Value = self.send(Request::get(objects::path(crd))).await?;
                let established = items(&live["status"]["conditions"])
                    .any(|it| it["type"] == "Established" && it["status"] == "True");
                ensure!(
                    live["metadata"]["deletionTimestamp"].is_null(),
                    "{} is being deleted; run this again once it is gone",
                    describe(crd)
                );
                Ok(match established {
                    true => Progress::Done(()),
                    false => Progress::Waiting(format!("{} is not established", describe(crd))),
                })
            })
            .await?;
        }
        for object in objects::with_keep_policy(objects::policies(self.side)?)
            .iter()
            .chain(objects)
        {
            self.apply(object).await?;
        }
        Ok(())
    }

    async fn apply(&self, object: &Value) -> anyhow::Result<()> {
        let request = Request::apply(objects::path(object), object)
            .query("fieldManager", "pennant-install")
            .query("force", "true");
        let applied = self.send::<Meta>(request.metadata()).await;
        applied
            .map(drop)
            .with_context(|| format!("cannot apply {}", describe(object)))
    }

    /// Deletes the Deployment first, so that the server still has the right to give its Lease up.
    pub async fn uninstall(&self, timeout: SignedDuration) -> anyhow::Result<()> {
        let mut objects = match self.side {
            Side::Hub => objects::hub(&self.namespace, "", &Default::default())?,
            Side::Agent => {
                objects::agent(&self.namespace, &self.instance, "", "", &Default::default())?
            }
        };
        if let Some(deployment) = objects.pop() {
            self.delete(&objects::path(&deployment), &json!({})).await?;
        }
        leases::wait_until_stopped(self, timeout).await?;
        for object in objects.iter().rev() {
            // A role of the same name may be someone's own.
            let live: Option<Value> = self.read(objects::path(object)).await?;
            if live.is_some_and(|live| ForeignOwner::of(&live).is_none()) {
                self.delete(&objects::path(object), &json!({})).await?;
            }
        }
        Ok(())
    }

    /// Deletes all that a server that is gone has stored, but not what the other side uses.
    pub async fn purge_state(&self, timeout: SignedDuration) -> anyhow::Result<()> {
        let shared = self.serves(self.other_side()).await?;
        let secrets = paths::secrets_path(&self.namespace);
        for (collection, is_leases) in
            [(secrets, false), (lease::collection(&self.namespace), true)]
        {
            let all: Vec<Meta> = self.list(Request::get(&collection).metadata_list()).await?;
            for name in all.into_iter().filter_map(|it| it.metadata.name) {
                if is_state(self.side, is_leases, &name) || (name == content::KEY_SECRET && !shared)
                {
                    self.delete(&format!("{collection}/{}", escape(&name)), &json!({}))
                        .await?;
                }
            }
        }
        if matches!(self.side, Side::Hub) {
            self.delete(
                &paths::config_map_path(&self.namespace, names::CA),
                &json!({}),
            )
            .await?;
        }
        let mut crds = self.side.crds();
        crds.retain(|crd| !(shared && self.is_shared(crd)));
        for object in crds.iter().chain(&objects::policies(self.side)?) {
            self.delete(&objects::path(object), &json!({})).await?;
        }
        for crd in &crds {
            wait_for(timeout, async || {
                Ok(match self.read::<Meta>(objects::path(crd)).await? {
                    None => Progress::Done(()),
                    Some(_) => Progress::Waiting(format!(
                        "{} is still there; does another program's finalizer hold one of its objects?",
                        describe(crd)
                    )),
                })
            })
            .await?;
        }
        Ok(())
    }

    fn other_side(&self) -> Side {
        match self.side {
            Side::Hub => Side::Agent,
            Side::Agent => Side::Hub,
        }
    }

    fn is_shared(&self, crd: &Value) -> bool {
        let mut theirs = self.other_side().requests().iter();
        theirs.any(|kind| crd["spec"]["names"]["plural"] == kind.resource().plural)
    }
}

/// Whether a Secret or a Lease of this name is the server's own.
fn is_state(side: Side, is_lease: bool, name: &str) -> bool {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match (side, is_lease) {
        (Side::Hub, true) => name == names::HUB_LEASE || starts(&[names::REPLICA_LEASE_PREFIX]),
        (Side::Hub, false) => name == names::CA || starts(names::prefix::OF_THE_HUB),
        (Side::Agent, true) => name == names::AGENT || starts(&[&format!("{}-", names::AGENT)]),
        (Side::Agent, false) => starts(names::prefix::OF_AN_AGENT),
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn describe(object: &Value) -> String {
    let (kind, name) = (object["kind"].as_str(), object["metadata"]["name"].as_str());
    format!(
        "the {} {}",
        kind.unwrap_or_default(),
        name.unwrap_or_default()
    )
}

/// A version's major and minor numbers.
pub fn major_minor(version: &str) -> Option<(u64, u64)> {
    let mut numbers = version.trim_start_matches('v').split('.').map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_purge_takes_its_own_sides_state_and_nothing_else() {
        let owners = [
            ("pennant-ca", false, Some(Side::Hub)),
            ("pennant-token-a", false, Some(Side::Hub)),
            ("pennant-content-a", false, Some(Side::Hub)),
            ("pennant-rollout-a", false, Some(Side::Hub)),
            ("pennant-render-a", false, Some(Side::Hub)),
            ("pennant-hub", true, Some(Side::Hub)),
            ("pennant-replica-a", true, Some(Side::Hub)),
            ("pennant-work-a", false, Some(Side::Agent)),
            ("pennant-part-a", false, Some(Side::Agent)),
            ("pennant-edits-a", false, Some(Side::Agent)),
            ("pennant-kept-a", false, Some(Side::Agent)),
            ("pennant-agent", true, Some(Side::Agent)),
            ("pennant-agent-blue", true, Some(Side::Agent)),
            ("pennant-hub", false, None),
            ("pennant-ca", true, None),
            ("pennant-cache", false, None),
            ("pennant-agents", true, None),
        ];
        for (name, is_lease, owner) in owners {
            for side in [Side::Hub, Side::Agent] {
                assert_eq!(
                    is_state(side, is_lease, name),
                    owner == Some(side),
                    "{name}"
                );
            }
        }
    }
}
