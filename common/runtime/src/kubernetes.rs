//! Checks a cluster against the oldest Kubernetes that each side runs on.

use pennant_api::Side;
use serde_json::Value;

use crate::client::{self, Client, Request};

/// The guards are ValidatingAdmissionPolicies, which came to `v1` in 1.30.
const OLDEST_FOR_HUB: Minor = Minor(1, 30);
/// The agent needs aggregated discovery, which is on from 1.27. `doctor`, `cluster leave` and
/// `pause --local` need SelfSubjectReview, which came to `v1` in 1.28.
const OLDEST_FOR_AGENT: Minor = Minor(1, 28);

/// This is a minor release of Kubernetes, such as 1.30.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Minor(u64, u64);

impl Minor {
    pub fn oldest_for(side: Side) -> Self {
        match side {
            Side::Hub => OLDEST_FOR_HUB,
            Side::Agent => OLDEST_FOR_AGENT,
        }
    }

    /// Returns the cluster's release, or `None` if the cluster does not say, which is no reason to
    /// refuse it.
    pub async fn of(client: &Client) -> Result<Option<Self>, client::Error> {
        match client.send(Request::get("/version")).await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(None),
            other => other.map(|version| Self::in_answer(&version)),
        }
    }

    /// A server that emulates an older release has that one's APIs.
    fn in_answer(version: &Value) -> Option<Self> {
        let field = |name: &str| version[name].as_str();
        let pair = |major, minor| Some(Self(number(field(major)?)?, number(field(minor)?)?));
        let tagged = || {
            let (major, rest) = field("gitVersion")?
                .trim_start_matches('v')
                .split_once('.')?;
            Some(Self(number(major)?, number(rest)?))
        };
        (pair("emulationMajor", "emulationMinor").or_else(|| pair("major", "minor")))
            .or_else(tagged)
    }

    /// Explains the problem if the release is too old for `side`.
    pub fn too_old_for(self, side: Side) -> Option<String> {
        let (oldest, side) = (Self::oldest_for(side), side.name());
        (self < oldest).then(|| {
            format!("it runs Kubernetes {self}, and Pennant's {side} needs {oldest} or later")
        })
    }
}

impl std::fmt::Display for Minor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Returns an error message if the cluster is too old for `side`.
pub async fn version_error(client: &Client, side: Side) -> Result<Option<String>, client::Error> {
    let shortfall = Minor::of(client).await?.and_then(|it| it.too_old_for(side));
    let url = client.url();
    Ok(shortfall.map(|why| format!("the cluster at {url} is too old: {why}; upgrade it")))
}

/// Reads the leading digits, since vendors add suffixes such as in `30+`.
fn number(text: &str) -> Option<u64> {
    text.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn vendors_suffixes_and_emulation_are_understood() {
        for (answer, minor) in [
            (json!({"major": "1", "minor": "30+"}), Some(30)),
            (
                json!({"major": "", "minor": "", "gitVersion": "v1.30.2-eks-abc"}),
                Some(30),
            ),
            (json!({"gitVersion": "v1.9.4+k3s1"}), Some(9)),
            (
                json!({"major": "1", "minor": "34", "emulationMajor": "1", "emulationMinor": "31"}),
                Some(31),
            ),
            (json!({"gitVersion": "custom"}), None),
            (json!("text"), None),
        ] {
            assert_eq!(
                Minor::in_answer(&answer),
                minor.map(|it| Minor(1, it)),
                "{answer}"
            );
        }
    }

    #[test]
    fn each_side_takes_its_oldest_and_refuses_the_one_before() {
        let takes =
            |side| [9, 27, 28, 29, 30, 100].map(|it| Minor(1, it).too_old_for(side).is_none());
        assert_eq!(takes(Side::Agent), [false, false, true, true, true, true]);
        assert_eq!(takes(Side::Hub), [false, false, false, false, true, true]);
    }
}
