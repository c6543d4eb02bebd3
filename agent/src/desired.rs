//! Parses and checks an order: the hub's message that says what one work should be.

use std::sync::Arc;

use pennant_api::{
    Problem, Reason,
    digest::Digest,
    options::{DrainRule, Executor, FEATURES, Options},
    pause::Pause,
};
use pennant_manifest::object_ref::ObjectRef;
use pennant_proto::{
    blob::Packed,
    v1::{self, order},
};

use crate::bundle::{Bundle, Item};

#[derive(Debug)]
pub enum Intent {
    Nil,
    Empty,
    Apply(Bundle),
    Remove,
    Orphan,
    /// The work has moved to another instance.
    Release,
    Stall(Problem),
}

#[derive(Debug)]
pub struct DesiredWork {
    /// The order as received, without its serial. Only this and `packed` are stored.
    pub wire: v1::Order,
    pub packed: Option<Packed>,
    pub pauses: Vec<Pause>,
    pub options: Options,
    pub intent: Intent,
    /// The drain rules whose patches are applied to the bundle. Only an enforced order has any.
    pub drained: Vec<DrainRule>,
}

impl DesiredWork {
    /// `packed` holds the blobs of a bundle order. `key` is the HMAC key for secret digests.
    pub fn read(wire: v1::Order, packed: Option<Packed>, key: &[u8]) -> Arc<Self> {
        Arc::new(Self::plain(wire, packed, key))
    }

    /// Returns a placeholder for an order that was lost. It removes nothing.
    pub fn nil() -> Arc<Self> {
        let nil = v1::Order {
            intent: Some(order::Intent::Nil(v1::Nil {})),
            ..v1::Order::default()
        };
        Self::read(nil, None, &[])
    }

    /// Returns this order with the patches of these drain rules, and of no others.
    pub fn drained(self: &Arc<Self>, rules: Vec<DrainRule>, key: &[u8]) -> Arc<Self> {
        if self.drained == rules {
            return self.clone();
        }
        let mut order = Self::plain(self.wire.clone(), self.packed.clone(), key);
        order.intent = match order.intent {
            Intent::Apply(bundle) if !rules.is_empty() => bundle
                .drained(&rules, key)
                .map_or_else(Intent::Stall, Intent::Apply),
            other => other,
        };
        order.drained = rules;
        Arc::new(order)
    }

    fn plain(mut wire: v1::Order, packed: Option<Packed>, key: &[u8]) -> Self {
        wire.serial = 0;
        let too_old = |what: &str| {
            let version = pennant_api::VERSION;
            Problem::new(
                Reason::AgentTooOld,
                format!("agent {version} does not know {what}; upgrade it"),
            )
        };
        let unknown = wire
            .features
            .iter()
            .find(|name| !FEATURES.contains(&name.as_str()));
        let options = match (unknown, wire.options.is_empty()) {
            (Some(feature), _) => Err(too_old(feature)),
            (None, true) => Ok(Options::default()),
            (None, false) => {
                serde_json::from_slice(&wire.options).map_err(|_| too_old("this spec"))
            }
        };
        let intent = match (&wire.intent, &options, &packed) {
            (_, Err(problem), _) => Intent::Stall(problem.clone()),
            (Some(order::Intent::Nil(_)), ..) => Intent::Nil,
            (Some(order::Intent::Empty(_)), ..) => Intent::Empty,
            (Some(order::Intent::Remove(_)), ..) => Intent::Remove,
            (Some(order::Intent::Orphan(_)), ..) => Intent::Orphan,
            (Some(order::Intent::Release(_)), ..) => Intent::Release,
            (Some(order::Intent::Unavailable(why)), ..) => Intent::Stall(Problem::new(
                Reason::parse(&why.reason),
                why.message.clone(),
            )),
            (Some(order::Intent::Bundle(_)), Ok(options), Some(packed)) => {
                Bundle::read(packed, options, key).map_or_else(Intent::Stall, Intent::Apply)
            }
            (Some(order::Intent::Bundle(_)), _, None) => Intent::Stall(Problem::new(
                Reason::InvalidManifest,
                "the bundle arrived damaged",
            )),
            (None, ..) => Intent::Stall(too_old("this kind of order")),
        };
        Self {
            pauses: wire.pauses.iter().map(Pause::from).collect(),
            options: options.unwrap_or_default(),
            wire,
            packed,
            intent,
            drained: Vec::new(),
        }
    }

    pub fn bundle(&self) -> Option<&Bundle> {
        match &self.intent {
            Intent::Apply(bundle) => Some(bundle),
            _ => None,
        }
    }

    pub fn find(&self, key: &ObjectRef) -> Option<&Item> {
        self.bundle()?.find(key)
    }

    pub fn is_removal(&self) -> bool {
        matches!(self.intent, Intent::Remove)
    }

    /// Returns the user to impersonate. An order with no bundle acts on what `enforced` applied,
    /// and so falls back to that order's executor.
    pub fn executor_after(&self, enforced: Option<&Self>) -> Option<String> {
        self.executor()
            .or_else(|| enforced?.executor().filter(|_| self.bundle().is_none()))
    }

    /// The user to impersonate.
    pub fn executor(&self) -> Option<String> {
        self.options.executor.as_ref().map(Executor::user)
    }
}

/// Returns the page digests of a bundle order. The list is empty if any digest is malformed.
pub fn pages_of(order: &v1::Order) -> Option<Vec<Digest>> {
    let Some(order::Intent::Bundle(bundle)) = &order.intent else {
        return None;
    };
    let pages = bundle.pages.iter().map(|page| Digest::from_slice(page));
    Some(pages.collect::<Option<_>>().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_agent_does_not_know_stalls_and_removes_nothing() {
        let unknown_intent = v1::Order::default();
        let unknown_feature = v1::Order {
            features: vec!["teleport".into()],
            intent: Some(order::Intent::Remove(v1::Remove {})),
            ..v1::Order::default()
        };
        for wire in [unknown_intent, unknown_feature] {
            let order = DesiredWork::read(wire, None, b"");
            assert!(
                matches!(&order.intent, Intent::Stall(why) if why.reason == Reason::AgentTooOld)
            );
        }
    }
}
