//! Reads and writes one work's AppliedWork.
//!
//! Every write is conditional on the resourceVersion that the reconcile saw, so no status is
//! written after a local pause that the agent has not read.

use std::sync::Arc;

use jiff::Timestamp;
use kube::api::ObjectMeta;
use pennant_api::{
    applied::{AppliedSpec, AppliedWork, Dependencies, Release},
    condition,
    instance::{self, Instance},
    status::WorkStatus,
};
use pennant_runtime::{
    client::{Meta, Request},
    paths::{APPLIED_WORKS, applied_path as path},
    watch::version_of,
};
use serde_json::{Value, json};

use super::{
    ApiResult,
    writer::{OwnObject, Writer},
};
use crate::{
    desired::DesiredWork,
    inventory::Inventory,
    registry::{AppliedWorkMeta, WorkEntry, WorkRegistry, reports_paused},
};

pub struct AppliedWorkStore {
    writer: Arc<Writer>,
    registry: Arc<WorkRegistry>,
    pub work: String,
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
    /// The store starts empty, as if the work had no AppliedWork.
    pub fn new(writer: Arc<Writer>, registry: Arc<WorkRegistry>, work: &str) -> Self {
        Self {
            writer,
            registry,
            work: work.to_owned(),
            inventory: Arc::default(),
            release: Release::default(),
            dependencies: Dependencies::default(),
            holder: None,
            work_generation: 0,
            status: WorkStatus::default(),
            version: 0,
            generation: 0,
        }
    }

    pub fn load(&mut self, object: AppliedWork) {
        let spec = object.spec;
        self.inventory = Arc::new(Inventory::from_groups(spec.inventory));
        (self.release, self.dependencies) = (spec.release, spec.dependencies);
        self.work_generation = spec.work_generation;
        self.status = object.status.unwrap_or_default();
        self.set_metadata(&object.metadata);
    }

    /// Adds the work to the registry at start-up.
    pub fn register(&self, desired: Option<Arc<DesiredWork>>, meta: AppliedWorkMeta) {
        let (inventory, dependencies) = (self.inventory.clone(), self.dependencies.clone());
        let entry = WorkEntry::stored(meta, inventory, dependencies, &self.status);
        self.registry.restore(&self.work, desired, entry);
    }

    /// Tells the registry which claims and dependencies are stored.
    pub fn share_claims(&self) {
        let (inventory, dependencies) = (self.inventory.clone(), self.dependencies.clone());
        self.registry.record(&self.work, inventory, dependencies);
    }

    fn share_metadata(&self, metadata: &ObjectMeta) {
        let meta = AppliedWorkMeta::of(metadata, false);
        self.registry.on_applied_work(&self.work, meta);
    }

    pub fn exists(&self) -> bool {
        self.holder.is_some()
    }

    pub fn reports_paused(&self) -> bool {
        reports_paused(&self.status)
    }

    /// Adopts the version and the holder from the watch, if they are newer than the last write.
    pub fn catch_up(&mut self, meta: &AppliedWorkMeta) {
        if meta.version > self.version {
            (self.version, self.holder) = (meta.version, meta.holder.clone());
        }
    }

    /// Reads the object again after a write was refused or went unanswered.
    pub async fn reload(&mut self) -> ApiResult<()> {
        let read = Request::get(path(&self.work));
        match self.writer.client.find::<AppliedWork>(read).await? {
            Some(object) => {
                self.share_metadata(&object.metadata);
                self.load(object);
            }
            None => self.holder = None,
        }
        Ok(())
    }

    pub async fn write_spec(
        &mut self,

        inventory: &Inventory,
        release: &Release,
        dependencies: &Dependencies,
        work_generation: i64,
    ) -> ApiResult<()> {
        let same = self.inventory.matches(inventory)
            && (&self.release, &self.dependencies, self.work_generation)
                == (release, dependencies, work_generation);
        if same && self.exists() {
            // The registry may have been told of a change that was undone before it was stored.
            self.share_claims();
            return Ok(());
        }
        let spec = AppliedSpec {
            work_generation,
            inventory: inventory.groups(),
            release: release.clone(),
            dependencies: dependencies.clone(),
        };
        let work = &self.work;
        let call = match self.exists() {
            true => Request::set(path(work), &self.version.to_string(), "spec", &spec),
            false => {
                self.status = WorkStatus::default();
                let mut object = AppliedWork::new(work, spec);
                let label = self.writer.instance.label();
                object.metadata.labels =
                    label.map(|it| [(instance::LABEL.into(), it.into())].into());
                Request::create(APPLIED_WORKS, &object)
            }
        };
        self.send(call).await?;
        (self.inventory, self.release) = (Arc::new(inventory.clone()), release.clone());
        (self.dependencies, self.work_generation) = (dependencies.clone(), work_generation);
        self.share_claims();
        Ok(())
    }

    /// Writes the status with the AppliedWork's own generation, which `kubectl wait` compares.
    pub async fn write_status(&mut self, mut status: WorkStatus) -> ApiResult<()> {
        status.observed_generation = self.generation;
        status.fit(self.inventory.bytes(|_| false));
        condition::set_times_and_generation(
            &mut status.conditions,
            &self.status.conditions,
            self.generation,
            Timestamp::now(),
        );
        if status != self.status {
            let path = format!("{}/status", path(&self.work));
            let call = Request::set(path, &self.version.to_string(), "status", &status);
            self.send(call).await?;
            self.status = status;
        }
        Ok(())
    }

    pub async fn annotate(&mut self, annotations: Value) -> ApiResult<()> {
        let metadata =
            json!({"resourceVersion": self.version.to_string(), "annotations": annotations});
        let call = Request::merge_patch(path(&self.work), &json!({"metadata": metadata}));
        let answer = self.send(call).await?;
        self.share_metadata(&answer);
        Ok(())
    }

    /// Gives the work to this agent's own instance, or to [`Instance::released`].
    pub async fn hand_to(&mut self, holder: &Instance) -> ApiResult<()> {
        let is_own = *holder == self.writer.instance;
        let mut patch = json!({"metadata": {
            "resourceVersion": self.version.to_string(),
            "labels": {instance::LABEL: holder.label()},
        }});
        if is_own {
            patch["spec"] = json!({"drain": {"handedOver": true}});
        }
        let call = Request::merge_patch(path(&self.work), &patch);
        let object: AppliedWork = self.writer.write(call).await?;
        // Other works must still see this work's claims before the watch catches up.
        if !is_own {
            self.registry.on_foreign(object.clone());
        }
        self.share_metadata(&object.metadata);
        self.load(object);
        Ok(())
    }

    pub async fn delete(&mut self) -> ApiResult<()> {
        let object = OwnObject::AppliedWork(&self.work);
        self.writer.delete_own(object).await?;
        *self = Self {
            version: self.version,
            ..Self::new(self.writer.clone(), self.registry.clone(), &self.work)
        };
        self.share_claims();
        Ok(())
    }

    async fn send(&mut self, call: Request) -> ApiResult<ObjectMeta> {
        let answer: Meta = self.writer.write_own(call.metadata()).await?;
        self.set_metadata(&answer.metadata);
        Ok(answer.metadata)
    }

    fn set_metadata(&mut self, metadata: &ObjectMeta) {
        self.holder = Some(Instance::of(metadata));
        self.version = version_of(metadata);
        self.generation = metadata.generation.unwrap_or_default();
    }
}
