//! Installs or upgrades the hub or an agent.

use anyhow::{Context, Result, bail, ensure};
use jiff::SignedDuration;
use pennant_api::{VERSION, names};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    flags::PodArgs,
    installation::Installation,
    objects::{self, describe, major_minor},
    settings,
};
use crate::ops::{
    json::items,
    wait::{Progress, wait_for},
};

impl Installation {
    /// Returns the last run's settings. Fails if this program must not change the installation.
    pub async fn settings<T: DeserializeOwned + Default>(&self, flags: &PodArgs) -> Result<T> {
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
            // An older program would drop CRD fields, and objects would lose their values.
            ensure!(
                major_minor(version) <= major_minor(VERSION),
                "{} is at {version}, and this program at {VERSION}; use a `pennant` that is no older",
                self.name()
            );
            // Only the label records the version, so it must not change without the image.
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
    pub async fn install(&self, objects: &[Value], timeout: SignedDuration) -> Result<()> {
        if self
            .read::<Meta>(paths::namespace_path(&self.namespace))
            .await?
            .is_none()
        {
            let namespace = json!({"metadata": {"name": self.namespace}});
            self.send::<Meta>(Request::create("/api/v1/namespaces", &namespace))
                .await?;
        }
        self.install_crds(timeout).await?;
        for object in objects::with_keep_policy(objects::policies(self.side)?)
            .iter()
            .chain(objects)
        {
            self.apply(object).await?;
        }
        Ok(())
    }

    /// Applies the CRDs, apart from those that Helm manages for another server, and waits for them.
    async fn install_crds(&self, timeout: SignedDuration) -> Result<()> {
        let crds = objects::with_keep_policy(self.side.crds());
        let is_from_helm =
            |it: Value| it["metadata"]["annotations"][names::HELM_RELEASE].is_string();
        let other = self.binding(self.other_side()).await?;
        let beside_helm = other.is_some_and(is_from_helm);
        for crd in &crds {
            if !self.instance.is_default() || (beside_helm && self.is_shared(crd)) {
                let live: Option<Value> = self.read(objects::path(crd)).await?;
                if live.is_some_and(is_from_helm) {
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
                let what = format!("{} is not established", describe(crd));
                Ok(Progress::done_if(established, what))
            })
            .await?;
        }
        Ok(())
    }

    async fn apply(&self, object: &Value) -> Result<()> {
        let request = Request::apply(objects::path(object), object)
            .query("fieldManager", "pennant-install")
            .query("force", "true");
        let applied = self.send::<Meta>(request.metadata()).await;
        applied
            .map(drop)
            .with_context(|| format!("cannot apply {}", describe(object)))
    }
}
