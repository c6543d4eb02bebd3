//! Decides where each of a chart's dependencies comes from.

use pennant_api::Problem;
use serde_json::Value;

use crate::{
    chart_files::{About, is_name, scalar},
    range,
    step::invalid,
};

/// This is an entry of Chart.yaml or Chart.lock.
#[derive(Clone, Debug, PartialEq)]
pub struct Dependency {
    pub name: String,
    pub version: String,
    pub repository: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// These are folders in charts/ with a version that the chart no longer asks for.
    pub stale: Vec<String>,
    /// Each has the version of the lock file, if there is one.
    pub missing: Vec<Dependency>,
}

impl Dependency {
    /// Returns the path of a `file://` dependency.
    pub fn path(&self) -> Option<&str> {
        self.repository.strip_prefix("file://")
    }

    pub fn is_met_by(&self, chart: &About) -> bool {
        self.name == chart.name && (self.repository.is_empty() || self.allows(&chart.version))
    }

    fn allows(&self, version: &str) -> bool {
        let is_in_range = || matches!(range::highest(&self.version, [version]), Ok(Some(_)));
        self.version.is_empty() || self.version == version || is_in_range()
    }

    /// A folder of the same checkout is pinned by the commit, and not by the lock file.
    fn locked(self, lock: Option<&[Self]>) -> Result<Self, Problem> {
        let Some(lock) = lock.filter(|_| self.path().is_none() && !self.repository.is_empty())
        else {
            return Ok(self);
        };
        let entry = lock.iter().find(|it| {
            // The lock file has the URL for which a repository's local name stands.
            let is_same_source =
                it.repository == self.repository || !self.repository.contains("://");
            it.name == self.name && is_same_source && self.allows(&it.version)
        });
        entry.cloned().ok_or_else(|| {
            invalid(format!("the lock file does not match the dependency {}; run helm dependency update, and commit Chart.lock", self.name))
        })
    }

    fn check_fetchable(&self) -> Result<(), Problem> {
        // The repository is not quoted, since it may have a password in it.
        let fault = match self.repository.split_once("://") {
            _ if !is_name(&self.name) => "has an invalid name",
            Some(("file", _)) => return Ok(()),
            Some((_, rest)) if rest.contains('@') => {
                "has a login in its URL; put the chart in charts/ instead"
            }
            Some(("http" | "https" | "oci", _)) => return Ok(()),
            _ if self.repository.is_empty() => {
                "is not in charts/ and has no repository; add one of the two"
            }
            _ => "needs a repository that starts with https://, http://, oci:// or file://",
        };
        Err(invalid(format!("the dependency {:?} {fault}", self.name)))
    }
}

/// Reads the list in Chart.yaml or Chart.lock.
pub fn listed(file: &Value) -> Vec<Dependency> {
    let entries = file["dependencies"].as_array().into_iter().flatten();
    let read = |entry: &Value| Dependency {
        name: scalar(&entry["name"]),
        version: scalar(&entry["version"]),
        repository: scalar(&entry["repository"])
            .trim_end_matches('/')
            .to_owned(),
    };
    entries.map(read).collect()
}

/// `vendored` has the charts in charts/, each with its folder.
pub fn plan(
    declared: Vec<Dependency>,
    lock: Option<&[Dependency]>,
    vendored: &[(String, About)],
) -> Result<Plan, Problem> {
    let is_vendored = |it: &Dependency| vendored.iter().any(|(_, chart)| it.is_met_by(chart));
    let wanted = declared
        .into_iter()
        .map(|it| match it.clone().locked(lock) {
            // Helm renders what is in charts/ whatever the lock file says.
            Err(_) if is_vendored(&it) => Ok(it),
            other => other,
        });
    let wanted = wanted.collect::<Result<Vec<_>, _>>()?;
    let mut plan = Plan::default();
    for dependency in wanted.iter().filter(|it| !is_vendored(it)) {
        dependency.check_fetchable()?;
        // A chart can be listed several times, under aliases.
        if !plan.missing.contains(dependency) {
            plan.missing.push(dependency.clone());
        }
    }
    for (folder, chart) in vendored {
        let is_named = wanted.iter().any(|it| it.name == chart.name);
        if is_named && !wanted.iter().any(|it| it.is_met_by(chart)) {
            plan.stale.push(folder.clone());
        }
    }
    Ok(plan)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dependency(version: &str, repository: &str) -> Dependency {
        Dependency {
            name: "a".into(),
            version: version.into(),
            repository: repository.into(),
        }
    }

    /// Returns the versions to fetch and the folders to remove, or the error.
    fn outcome(
        version: &str,
        repository: &str,
        locked: Option<&str>,
        vendored: Option<&str>,
    ) -> String {
        let lock = locked.map(|it| [dependency(it, "https://r")]);
        let vendored = Vec::from_iter(vendored.map(|it| {
            let (name, version) = ("a".to_owned(), it.to_owned());
            ("old".to_owned(), About { name, version })
        }));
        let declared = vec![dependency(version, repository); 2];
        match plan(declared, lock.as_ref().map(|it| &it[..]), &vendored) {
            Ok(plan) => Vec::from_iter(
                plan.missing
                    .into_iter()
                    .map(|it| it.version)
                    .chain(plan.stale),
            )
            .join(" "),
            Err(problem) => problem.message,
        }
    }

    #[test]
    fn the_lock_file_decides_and_a_matching_copy_is_kept() {
        for (repository, locked, vendored, expected) in [
            ("https://r", None, None, "1.x"),
            ("https://r", Some("1.1.0"), None, "1.1.0"),
            ("@r", Some("1.1.0"), None, "1.1.0"),
            ("https://r", None, Some("1.0.0"), ""),
            ("https://r", Some("1.1.0"), Some("1.1.0"), ""),
            ("https://r", Some("1.1.0"), Some("1.0.0"), "1.1.0 old"),
            ("https://r", Some("0.9.0"), Some("1.0.0"), ""),
            ("file://../a", Some("0.9.0"), None, "1.x"),
            ("", None, Some("2.0.0"), ""),
        ] {
            assert_eq!(outcome("1.x", repository, locked, vendored), expected);
        }
    }

    #[test]
    fn what_cannot_be_fetched_says_why() {
        for (repository, locked, expected) in [
            ("https://r", Some("0.9.0"), "helm dependency update"),
            ("https://other", Some("1.0.0"), "helm dependency update"),
            ("", None, "not in charts/"),
            ("@r", None, "needs a repository"),
            ("https://u:secret@r", None, "has a login"),
        ] {
            let message = outcome("1.x", repository, locked, None);
            assert!(
                message.contains(expected) && !message.contains("secret"),
                "{message}"
            );
        }
    }
}
