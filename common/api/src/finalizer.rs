//! Finds, adds and removes the hub's finalizer in an object's list of finalizers.

use crate::names::FINALIZER;

pub fn is_in(all: &[String]) -> bool {
    all.iter().any(|name| name == FINALIZER)
}

pub fn added(all: &[String]) -> Vec<String> {
    [all, &[FINALIZER.to_owned()]].concat()
}

pub fn without(all: &[String]) -> Vec<String> {
    let others = all.iter().filter(|name| *name != FINALIZER);
    others.cloned().collect()
}
