//! Models the works' specs, to know which objects the agent may delete.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

pub const WORKS: [&str; 3] = ["w0", "w1", "w2"];
pub const NAMESPACE: &str = "default";

/// Object names and their values.
pub type List = BTreeMap<String, String>;

/// Returns the objects that a work may list. Every work gives the shared ones the same value.
pub fn pool(work: &str) -> Vec<String> {
    let own = ["a", "b", "c", "secret"].map(|name| format!("{work}-{name}"));
    own.into_iter()
        .chain(["shared-a", "shared-b"].map(String::from))
        .collect()
}

pub fn resource(object: &str) -> &'static str {
    if object.ends_with("secret") {
        "secrets"
    } else {
        "configmaps"
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Spec {
    #[default]
    Deleted,
    Nil,
    List(List),
}

#[derive(Debug, Default)]
pub struct Model {
    pub specs: BTreeMap<&'static str, Spec>,
    /// The objects that each work has listed without a break since the last convergence. An agent
    /// can miss any version in between, so under a nil list it is sure to hold only these.
    pub held: BTreeMap<&'static str, BTreeSet<String>>,
    /// For each object, the times since the last convergence at which it stopped being wanted.
    pub dropped: BTreeMap<String, Vec<Timestamp>>,
}

impl Model {
    pub fn spec(&self, work: &str) -> Spec {
        self.specs.get(work).cloned().unwrap_or_default()
    }

    pub fn wanted(&self) -> BTreeSet<String> {
        let of = |(work, spec): (&&str, &Spec)| match spec {
            Spec::Deleted => BTreeSet::new(),
            Spec::Nil => self.held.get(work).cloned().unwrap_or_default(),
            Spec::List(list) => list.keys().cloned().collect(),
        };
        self.specs.iter().flat_map(of).collect()
    }

    /// Records a spec. Call this before sending the change, so that it predates any deletion.
    pub fn set(&mut self, work: &'static str, spec: Spec) {
        let before = self.wanted();
        let held = self.held.entry(work).or_default();
        match &spec {
            Spec::Deleted => held.clear(),
            Spec::Nil => {}
            Spec::List(list) => held.retain(|object| list.contains_key(object)),
        }
        self.specs.insert(work, spec);
        for object in before.difference(&self.wanted()) {
            self.dropped
                .entry(object.clone())
                .or_default()
                .push(Timestamp::now());
        }
    }

    /// Resets the model, once the cluster matches the specs.
    pub fn converged(&mut self) {
        self.dropped.clear();
        for (work, spec) in &self.specs {
            if let Spec::List(list) = spec {
                self.held.insert(work, list.keys().cloned().collect());
            }
        }
    }
}

#[test]
fn an_object_is_dropped_only_when_its_last_work_lets_go() {
    let list = || Spec::List([("shared-a".to_owned(), String::new())].into());
    let mut model = Model::default();
    WORKS.iter().for_each(|work| model.set(work, list()));
    model.converged();
    model.set("w0", Spec::Deleted);
    model.set("w1", Spec::Nil);
    model.set("w2", Spec::List(List::new()));
    assert!(model.dropped.is_empty());
    model.set("w1", Spec::Deleted);
    assert_eq!(model.dropped["shared-a"].len(), 1);
}
