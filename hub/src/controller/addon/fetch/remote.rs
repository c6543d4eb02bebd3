//! One source that the hub has to fetch, and the form in which a revision records it. Pure.

use std::time::Duration;

use pennant_api::{
    Problem, Reason,
    addon::{Credentials, Git, GitRef, Helm, Oci, OciRef, Pin, RemoteOptions, Source, Verify},
    text,
    version::short,
};
use pennant_fetch::Resolved;

const DEFAULT_INTERVAL: Duration = Duration::from_mins(1);
/// A poll of a chart repository reads its whole index.
const DEFAULT_CHART_INTERVAL: Duration = Duration::from_mins(5);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Remote<'a> {
    Git(&'a Git),
    Oci(&'a Oci),
    Chart(&'a Helm),
}

impl<'a> Remote<'a> {
    pub fn of(source: &'a Source) -> Option<Self> {
        let chart = source.helm.as_ref().filter(|it| it.needs_resolving());
        (source.git.as_ref().map(Self::Git))
            .or(source.oci.as_ref().map(Self::Oci))
            .or(chart.map(Self::Chart))
    }

    pub fn url(self) -> &'a str {
        match self {
            Self::Git(git) => &git.url,
            Self::Oci(oci) => &oci.url,
            Self::Chart(chart) => chart.repo.as_deref().unwrap_or_default(),
        }
    }

    pub fn options(self) -> RemoteOptions {
        match self {
            Self::Git(Git { options, .. }) | Self::Oci(Oci { options, .. }) => options.clone(),
            Self::Chart(chart) => RemoteOptions {
                path: String::new(),
                interval: chart.interval.clone(),
                secret_ref: chart.secret_ref.clone(),
                ca_secret_ref: chart.ca_secret_ref.clone(),
                plain_http: chart.plain_http,
                release_name: chart.release_name.clone(),
                crds: chart.crds,
            },
        }
    }

    /// Returns the Secret with the keys that a signature must match.
    pub fn keys(self) -> Option<&'a Credentials> {
        let verify = match self {
            Self::Git(_) => None,
            Self::Oci(oci) => oci.verify.as_ref(),
            Self::Chart(chart) => chart.verify.as_ref(),
        };
        verify.map(|Verify { secret_ref }| secret_ref)
    }

    pub fn interval(self) -> Result<Duration, Problem> {
        let Some(given) = self.options().interval else {
            let is_chart = matches!(self, Self::Chart(_));
            return Ok(if is_chart {
                DEFAULT_CHART_INTERVAL
            } else {
                DEFAULT_INTERVAL
            });
        };
        let time = text::duration(&given).ok().map(|time| time.unsigned_abs());
        time.filter(|time| *time >= SHORTEST_INTERVAL)
            .ok_or_else(|| {
                Problem::clipped(
                    Reason::InvalidSource,
                    "its interval must be from 1s to ten years",
                )
            })
    }

    /// Returns what the reference points to, if it can never move.
    pub fn fixed(self) -> Option<Resolved> {
        let (id, name) = match self {
            Self::Git(git) => (git.reference.commit.clone()?, None),
            Self::Oci(oci) => (oci.reference.digest.clone()?, None),
            Self::Chart(chart) if chart.has_range() => return None,
            Self::Chart(chart) => (chart.digest.clone()?, chart.version.clone()),
        };
        Some(Resolved { id, name })
    }

    /// Returns the spec that always gives what was found.
    pub fn pinned(self, found: &Resolved) -> Source {
        let (mut source, id) = (Source::default(), Some(found.id.clone()));
        match self {
            Self::Git(git) => {
                let reference = GitRef {
                    commit: id,
                    ..GitRef::default()
                };
                source.git = Some(Git {
                    reference,
                    ..git.clone()
                });
            }
            Self::Oci(oci) => {
                let reference = OciRef {
                    digest: id,
                    ..OciRef::default()
                };
                source.oci = Some(Oci {
                    reference,
                    ..oci.clone()
                });
            }
            Self::Chart(chart) => {
                source.helm = Some(Helm {
                    version: found.name.clone(),
                    digest: id.filter(|_| self.url().starts_with("oci://")),
                    // With an interval, the exact version is still taken from the stored archive.
                    interval: chart
                        .interval
                        .clone()
                        .or(Some(format!("{}s", DEFAULT_CHART_INTERVAL.as_secs()))),
                    ..chart.clone()
                });
            }
        }
        source
    }

    /// Describes what was found in a few words, for the history.
    pub fn describe(self, found: &Resolved) -> String {
        let short = short(&found.id).to_owned();
        let name = found
            .name
            .as_deref()
            .map(|name| text::clip(&text::printable(name), 80));
        match (self, name) {
            (Self::Chart(chart), name) => {
                format!("chart {} {}", chart.chart, name.unwrap_or(short))
            }
            (Self::Git(_), Some(name)) => format!("commit {short} of {name}"),
            (Self::Git(_), None) => format!("commit {short}"),
            (Self::Oci(_), Some(name)) => format!("artifact {short} of {name}"),
            (Self::Oci(_), None) => format!("artifact {short}"),
        }
    }
}

/// Returns the commit that `new` must descend from, if its branch or tag has brought other content.
pub fn required_ancestor<'a>(old: &'a Pin, new: &Pin) -> Option<&'a str> {
    let (before, after) = (old.source.git.as_ref()?, new.source.git.as_ref()?);
    let has_moved = before.url == after.url && before.reference != after.reference;
    let is_followed = new.followed.is_some() && old.followed == new.followed;
    (before.reference.commit.as_deref())
        .filter(|_| has_moved && is_followed && old.content != new.content)
}

/// Whether two pinned sources give the same content. How the server is reached does not count.
pub fn gives_the_same(one: &Source, other: &Source) -> bool {
    let essentials = |source: &Source| {
        let mut source = source.clone();
        let git = source.git.iter_mut().map(|it| &mut it.options);
        for options in git.chain(source.oci.iter_mut().map(|it| &mut it.options)) {
            (options.interval, options.secret_ref, options.ca_secret_ref) = (None, None, None);
        }
        if let Some(chart) = &mut source.helm {
            (chart.interval, chart.secret_ref, chart.ca_secret_ref) = (None, None, None);
        }
        source
    };
    essentials(one) == essentials(other)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn source(json: Value) -> Source {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn a_pinned_source_is_still_fetched_by_the_hub_and_no_longer_moves() {
        let found = Resolved {
            id: "id".into(),
            name: Some("1.2.3".into()),
        };
        for (spec, is_fixed) in [
            (
                json!({"git": {"url": "https://a", "ref": {"branch": "main"}}}),
                true,
            ),
            (
                json!({"oci": {"url": "oci://a", "ref": {"semver": "1.x"}}}),
                true,
            ),
            (
                json!({"helm": {"repo": "oci://a", "chart": "c", "version": "^1"}}),
                true,
            ),
            (
                json!({"helm": {"repo": "https://a", "chart": "c", "version": "^1"}}),
                false,
            ),
        ] {
            let spec = source(spec);
            assert!(Remote::of(&spec).unwrap().fixed().is_none());
            let pinned = Remote::of(&spec).unwrap().pinned(&found);
            let remote = Remote::of(&pinned).unwrap();
            assert_eq!(
                (remote.fixed().is_some(), remote.pinned(&found)),
                (is_fixed, pinned.clone())
            );
        }
        let exact =
            source(json!({"helm": {"repo": "https://a", "chart": "c", "version": "1.2.3"}}));
        assert!(Remote::of(&exact).is_none());
    }

    #[test]
    fn only_a_followed_reference_with_new_content_must_keep_its_history() {
        let pin = |[url, followed, commit, content]: [&str; 4]| Pin {
            in_override: None,
            followed: Some(followed.to_owned()).filter(|it| !it.is_empty()),
            source: source(json!({"git": {"url": url, "ref": {"commit": commit}}})),
            content: source(json!({"contentRefs": [{"digest": content}]})),
        };
        let old = pin(["a", "main", "1", "x"]);
        for (new, wanted) in [
            (["a", "main", "2", "y"], Some("1")),
            (["a", "main", "2", "x"], None),
            (["a", "main", "1", "y"], None),
            (["a", "next", "2", "y"], None),
            (["a", "", "2", "y"], None),
            (["b", "main", "2", "y"], None),
        ] {
            assert_eq!(required_ancestor(&old, &pin(new)), wanted, "{new:?}");
        }
    }

    #[test]
    fn content_is_reused_across_credentials_but_not_across_paths_or_signatures() {
        let with = |fields: Value| {
            let mut oci = json!({"url": "oci://a", "ref": {"digest": "d"}});
            oci.as_object_mut()
                .unwrap()
                .extend(fields.as_object().unwrap().clone());
            source(json!({"oci": oci}))
        };
        for (fields, wanted) in [
            (
                json!({"interval": "5m", "secretRef": {"name": "new"}}),
                true,
            ),
            (json!({"path": "other"}), false),
            (json!({"url": "oci://b"}), false),
            (json!({"verify": {"secretRef": {"name": "keys"}}}), false),
        ] {
            assert_eq!(
                gives_the_same(&with(json!({})), &with(fields.clone())),
                wanted,
                "{fields}"
            );
        }
    }
}
