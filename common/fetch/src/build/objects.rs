//! Collects the objects of a build, up to what a work can hold.

use pennant_api::{
    Problem,
    limits::{BUNDLE_BYTES, BUNDLE_OBJECTS},
};
use pennant_manifest::files;
use pennant_render::pack::Manifest;

use super::location::Location;
use crate::step::invalid;

#[derive(Default)]
pub struct Objects {
    manifests: Vec<Manifest>,
    bytes: usize,
}

impl Objects {
    /// `file` names the text in errors, and in each object's place.
    pub fn read(&mut self, file: &str, text: &[u8]) -> Result<(), Problem> {
        let keep = |document: files::Document| {
            if self.fits() {
                self.bytes += document.object.to_string().len();
                self.manifests.push(Manifest {
                    place: format!("{file}:{}", document.line),
                    object: document.object,
                });
            }
        };
        files::for_each(file, text, keep).map_err(invalid)?;
        if self.fits() {
            return Ok(());
        }
        let size = BUNDLE_BYTES >> 20;
        Err(invalid(format!(
            "{file}: there are more than {BUNDLE_OBJECTS} objects or {size} MiB, the most that an Addon takes; split it"
        )))
    }

    /// No objects is an error, since an emptied path must not remove them from the clusters.
    pub fn finish(self, at: &Location) -> Result<Vec<Manifest>, Problem> {
        match self.manifests.is_empty() {
            true => Err(invalid(format!(
                "{at} has no objects; correct the path, or add manifests, a kustomization or a chart"
            ))),
            false => Ok(self.manifests),
        }
    }

    fn fits(&self) -> bool {
        self.manifests.len() <= BUNDLE_OBJECTS && self.bytes <= BUNDLE_BYTES
    }
}
