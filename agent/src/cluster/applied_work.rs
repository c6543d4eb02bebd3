//! One work's AppliedWork.
//!
//! Every write is guarded by the resourceVersion whose annotations the pass saw, so a status never
//! answers for a local pause that the agent has not read.

use std::sync::Arc;

use jiff::Timestamp;
use kube::api::ObjectMeta;
use pennant_api::{
    applied::{AppliedSpec, AppliedWork, Dependencies, Release},
    condition, instance,
    instance::Instance,
    pause,
    status::WorkStatus,
};
use pennant_runtime::{
    client,
    client::{Meta, Request},
    paths::{APPLIED_WORKS, applied_path as path},
    watch::version_of,
};
use serde_json::{Value, json};

use crate::{app::Agent, inventory::Inventory, registry::AppliedWorkMeta};

#[derive(Default)]
pub struct AppliedWorkStore {
    pub inventory: Arc<Inventory>,
    pub release: Release,
    pub dependencies: Dependencies,
    /// The instance that runs the work. `None` if there is no AppliedWork.
    pub holder: Option<Instance>,
    pub work_generation: i64,
    pub status: WorkStatus,
    version: u64,
    generation: i64,
}

impl AppliedWorkStore {
    pub fn from_object(object: AppliedWork) -> Self {
        let mut inventory = Inventory::default();
        inventory.merge(object.spec.inventory);
        let mut applied_work = Self {
            inventory: Arc::new(inventory),
            release: object.spec.release,
            dependencies: object.spec.ties,
            work_generation: object.spec.work_generation,
            status: object.status.unwrap_or_default(),
            ..Self::default()
        };
        applied_work.saw(&object.metadata);
        applied_work
    }

    pub fn exists(&self) -> bool {
        self.holder.is_some()
    }

    /// Whether the status acknowledges a pause of the whole work.
    pub fn reports_paused(&self) -> bool {
        self.status
            .pauses
            .iter()
            .any(|pause| pause.scope != pause::Scope::Object)
    }

    /// Takes in what the watch has shown, if that is newer than the last write.
    pub fn follow(&mut self, meta: &AppliedWorkMeta) {
        if meta.version > self.version {
            (self.version, self.holder) = (meta.version, meta.holder.clone());
        }
    }

    /// Reads the object again after a write was refused or went unanswered.
    pub async fn reload(&mut self, agent: &Agent, work: &str) -> Result<(), client::Error> {
        match agent
            .client
            .find::<AppliedWork>(Request::get(path(work)))
            .await?
        {
            Some(object) => {
                agent
                    .registry
                    .on_applied_work(work, AppliedWorkMeta::of(&object.metadata, false));
                *self = Self::from_object(object);
            }
            None => self.holder = None,
        }
        Ok(())
    }

    pub async fn write_spec(
        &mut self,
        agent: &Agent,
        work: &str,
        inventory: &Inventory,
        release: &Release,
        dependencies: &Dependencies,
        work_generation: i64,
    ) -> Result<(), client::Error> {
        let same = self.inventory.matches(inventory)
            && (&self.release, &self.dependencies, self.work_generation)
                == (release, dependencies, work_generation);
        if same && self.exists() {
            // It may have been told of a change that was undone before it was stored.
            (agent.registry).record(work, self.inventory.clone(), dependencies.clone());
            return Ok(());
        }
        let spec = AppliedSpec {
            work_generation,
            inventory: inventory.groups(),
            release: release.clone(),
            ties: dependencies.clone(),
        };
        let call = match self.exists() {
            true => Request::set(path(work), &self.version.to_string(), "spec", &spec),
            false => {
                self.status = WorkStatus::default();
                let mut object = AppliedWork::new(work, spec);
                let label = agent
                    .instance
                    .label()
                    .map(|name| (instance::LABEL.into(), name.into()));
                object.metadata.labels = label.map(|label| [label].into());
                Request::create(APPLIED_WORKS, &object)
            }
        };
        self.send(agent, call).await?;
        (self.inventory, self.release) = (Arc::new(inventory.clone()), release.clone());
        (self.dependencies, self.work_generation) = (dependencies.clone(), work_generation);
        agent
            .registry
            .record(work, self.inventory.clone(), dependencies.clone());
        Ok(())
    }

    /// `kubectl wait` compares generations with this object's own, so those are what it gets.
    pub async fn write_status(
        &mut self,
        agent: &Agent,
        work: &str,
        mut status: WorkStatus,
    ) -> Result<(), client::Error> {
        status.observed_generation = self.generation;
        status.fit(self.inventory.bytes(|_| false));
        condition::stamp(
            &mut status.conditions,
            &self.status.conditions,
            self.generation,
            Timestamp::now(),
        );
        if status != self.status {
            let call = Request::set(
                format!("{}/status", path(work)),
                &self.version.to_string(),
                "status",
                &status,
            );
            self.send(agent, call).await?;
            self.status = status;
        }
        Ok(())
    }

    pub async fn annotate(
        &mut self,
        agent: &Agent,
        work: &str,
        annotations: Value,
    ) -> Result<(), client::Error> {
        let metadata =
            json!({"resourceVersion": self.version.to_string(), "annotations": annotations});
        let answer = self
            .send(
                agent,
                Request::merge_patch(path(work), &json!({"metadata": metadata})),
            )
            .await?;
        agent
            .registry
            .on_applied_work(work, AppliedWorkMeta::of(&answer, false));
        Ok(())
    }

    /// Gives the work to this agent's own instance, or to [`Instance::released`].
    pub async fn hand_to(
        &mut self,
        agent: &Agent,
        work: &str,
        holder: &Instance,
    ) -> Result<(), client::Error> {
        let is_own = *holder == agent.instance;
        let mut patch = json!({"metadata": {
            "resourceVersion": self.version.to_string(),
            "labels": {instance::LABEL: holder.label()},
        }});
        if is_own {
            patch["spec"] = json!({"drain": {"handedOver": true}});
        }
        let object: AppliedWork = agent
            .write(Request::merge_patch(path(work), &patch))
            .await?;
        // The other works must not lose sight of it until the watch has caught up.
        if !is_own {
            agent.registry.on_foreign(object.clone());
        }
        agent
            .registry
            .on_applied_work(work, AppliedWorkMeta::of(&object.metadata, false));
        *self = Self::from_object(object);
        Ok(())
    }

    pub async fn delete(&mut self, agent: &Agent, work: &str) -> Result<(), client::Error> {
        agent.delete_own(path(work)).await?;
        *self = Self {
            version: self.version,
            ..Self::default()
        };
        agent
            .registry
            .record(work, Arc::default(), Dependencies::default());
        Ok(())
    }

    async fn send(&mut self, agent: &Agent, call: Request) -> Result<ObjectMeta, client::Error> {
        let answer: Meta = agent.write_own(call.metadata()).await?;
        self.saw(&answer.metadata);
        Ok(answer.metadata)
    }

    fn saw(&mut self, metadata: &ObjectMeta) {
        self.holder = Some(Instance::of(metadata));
        self.version = version_of(metadata);
        self.generation = metadata.generation.unwrap_or_default();
    }
}
