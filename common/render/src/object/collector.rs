//! Collects the objects of a render, applies patches and mirrors, and enforces the limits of a work.

use pennant_api::{Problem, Reason, cluster::ImageMirror, limits};
use pennant_manifest::{
    files,
    patch::{self, Patches},
};
use serde_json::Value;

use super::Object;
use crate::{Inputs, mirror, problem};

pub struct Collector<'a> {
    default_namespace: &'a str,
    mirrors: &'a [ImageMirror],
    /// Each list comes with the index of its override.
    patches: Vec<(usize, Patches<'a>)>,
    objects: Vec<Object>,
    bytes: usize,
}

fn invalid_patch(n: usize) -> impl Fn(patch::Error) -> Problem {
    move |error| {
        Problem::clipped(
            Reason::InvalidPatch,
            format!("spec.overrides[{n}].patches{error}"),
        )
    }
}

impl<'a> Collector<'a> {
    pub fn new(inputs: &'a Inputs<'_>) -> Result<Self, Problem> {
        let lists = inputs.choice.patches.iter();
        let patches =
            lists.map(|(n, list)| Ok((*n, Patches::read(list).map_err(invalid_patch(*n))?)));
        Ok(Self {
            default_namespace: inputs.namespace(),
            mirrors: &inputs.facts.image_mirrors,
            patches: patches.collect::<Result<_, Problem>>()?,
            objects: Vec::new(),
            bytes: 0,
        })
    }

    pub fn push(&mut self, mut value: Value) -> Result<(), Problem> {
        for (n, patches) in &mut self.patches {
            patches
                .apply(&mut value, self.default_namespace)
                .map_err(invalid_patch(*n))?;
        }
        mirror::apply(self.mirrors, &mut value);
        let object = Object::new(value)?;
        self.bytes += object.json.len();
        self.objects.push(object);
        if self.objects.len() > limits::BUNDLE_OBJECTS || self.bytes > limits::BUNDLE_BYTES {
            let (objects, size) = (limits::BUNDLE_OBJECTS, limits::BUNDLE_BYTES >> 20);
            let message =
                format!("a work takes at most {objects} objects and {size} MiB; split it");
            return Err(Problem::clipped(Reason::InvalidManifest, message));
        }
        Ok(())
    }

    /// Parses a program's output, and collects what `prepare` returns for each object.
    pub fn read(
        &mut self,
        what: &str,
        text: &[u8],
        mut prepare: impl FnMut(Value) -> Option<Value>,
    ) -> Result<(), Problem> {
        let mut outcome = Ok(());
        let parsed = files::for_each(what, text, |document| {
            if outcome.is_ok() {
                outcome = prepare(document.object).map_or(Ok(()), |it| self.push(it));
            }
        });
        outcome.and(parsed.map_err(problem::failed))
    }

    pub fn finish(self) -> Result<Vec<Object>, Problem> {
        for (n, patches) in self.patches.iter().filter(|_| !self.objects.is_empty()) {
            patches.check_all_matched().map_err(invalid_patch(*n))?;
        }
        Ok(self.objects)
    }
}
