//! Finds the kubeconfig files, and chooses a context from them.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use kube::config::{self, AuthInfo, Cluster, ExecAuthCluster};
use serde::de::DeserializeOwned;

use super::{endpoint::Endpoint, file::ConfigFile};

/// In the shell of `pennant debug`, this variable has the KUBECONFIG from outside it.
pub const OUTER_KUBECONFIG: &str = "PENNANT_OUTER_KUBECONFIG";

/// A profile is one context of a kubeconfig, or the pod's ServiceAccount.
pub struct Profile {
    /// This is the context's name. A pod has none.
    pub context: Option<String>,
    pub(super) endpoint: Endpoint,
    pub(super) user: User,
}

#[derive(Default)]
pub(super) struct User {
    pub name: String,
    /// This file defines the user.
    pub file: PathBuf,
    /// The paths in these fields are absolute.
    pub fields: AuthInfo,
}

impl Profile {
    /// Loads `kubeconfig`, or else follows the usual `KUBECONFIG` and in-cluster rules.
    pub fn load(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        let context = context.filter(|name| !name.is_empty());
        if let Some(path) = kubeconfig {
            let file = ConfigFile::read(path).and_then(|it| it.context("there is no such file"));
            return (file.and_then(|file| Self::choose(&[file], context))).with_context(|| {
                let path = path.display();
                format!("cannot use the kubeconfig {path}; check --kubeconfig")
            });
        }
        const ADVICE: &str = "cannot use the kubeconfig; check KUBECONFIG and --context";
        let is_in_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let paths = usual_paths(is_in_pod);
        let files = paths.iter().flat_map(|it| ConfigFile::read(it).transpose());
        let files = files.collect::<Result<Vec<_>, _>>().context(ADVICE)?;
        if is_in_pod && context.or(current_context(&files)).is_none() {
            return Self::of_pod();
        }
        if files.is_empty() {
            let missing: String = (paths.iter())
                .map(|path| format!("; there is no file {}", path.display()))
                .collect();
            bail!("found no cluster{missing}; pass --kubeconfig or set KUBECONFIG");
        }
        Self::choose(&files, context).context(ADVICE)
    }

    fn of_pod() -> anyhow::Result<Self> {
        let config = kube::Config::incluster().map_err(|error| {
            anyhow::anyhow!("found no cluster; pass --kubeconfig or set KUBECONFIG: {error}")
        })?;
        Ok(Self {
            context: None,
            endpoint: Endpoint::of_pod(&config),
            user: User {
                fields: config.auth_info,
                ..User::default()
            },
        })
    }

    fn choose(files: &[ConfigFile], context: Option<&str>) -> anyhow::Result<Self> {
        let name = (context.or(current_context(files))).context("it has no current context")?;
        let (context, _) = find::<config::Context>(files, "context", name)?
            .with_context(|| format!("it has no context {name}"))?;
        let (mut cluster, file) = find::<Cluster>(files, "cluster", &context.cluster)?
            .with_context(|| format!("it has no cluster {}", context.cluster))?;
        resolve(file, &mut cluster.certificate_authority);
        let endpoint = Endpoint::of(&cluster)
            .with_context(|| format!("the cluster {} is wrong", context.cluster))?;
        // Like kubectl, Pennant sends no credentials in the clear.
        let mut user = match context.user.filter(|_| endpoint.is_tls()) {
            Some(name) => User::find(files, name)?,
            None => User::default(),
        };
        if let Some(exec) = (user.fields.exec.as_mut()).filter(|it| it.provide_cluster_info) {
            exec.cluster = Some(ExecAuthCluster::try_from(&cluster)?);
        }
        Ok(Self {
            context: Some(name.to_owned()),
            endpoint,
            user,
        })
    }
}

impl User {
    /// As for kubectl, a user that no file defines is anonymous.
    fn find(files: &[ConfigFile], name: String) -> anyhow::Result<Self> {
        let Some((mut fields, file)) = find::<AuthInfo>(files, "user", &name)? else {
            return Ok(Self::default());
        };
        resolve(file, &mut fields.token_file);
        resolve(file, &mut fields.client_certificate);
        resolve(file, &mut fields.client_key);
        // A command with no slash is looked for on PATH.
        if let Some(exec) = &mut fields.exec
            && exec.command.as_ref().is_some_and(|it| it.contains('/'))
        {
            resolve(file, &mut exec.command);
        }
        Ok(Self {
            name,
            file: file.path.clone(),
            fields,
        })
    }
}

fn usual_paths(is_in_pod: bool) -> Vec<PathBuf> {
    let list =
        (env::var_os(OUTER_KUBECONFIG).or_else(|| env::var_os("KUBECONFIG"))).unwrap_or_default();
    let listed = env::split_paths(&list).filter(|path| !path.as_os_str().is_empty());
    if !list.is_empty() {
        return listed.collect();
    }
    let default = env::home_dir().map(|home| home.join(".kube/config"));
    // A pod's user may be shut out of the image's home folder, which is no error.
    Vec::from_iter(default.filter(|path| !is_in_pod || path.exists()))
}

fn current_context(files: &[ConfigFile]) -> Option<&str> {
    (files.iter())
        .filter_map(|file| file.config["current-context"].as_str())
        .find(|name| !name.is_empty())
}

/// The first file that has the entry wins.
fn find<'a, T: DeserializeOwned>(
    files: &'a [ConfigFile],
    kind: &str,
    name: &str,
) -> anyhow::Result<Option<(T, &'a ConfigFile)>> {
    let in_file = |file: &'a ConfigFile| Some(file.entry(kind, name)?.map(|entry| (entry, file)));
    files.iter().find_map(in_file).transpose()
}

fn resolve(file: &ConfigFile, path: &mut Option<String>) {
    if let Some(path) = path {
        *path = file.folder().join(&path).display().to_string();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(files: &[(&str, &str)], context: Option<&str>) -> anyhow::Result<Profile> {
        let parse = |(path, text): &(&str, &str)| {
            ConfigFile::parse(Path::new(path), text.as_bytes()).unwrap()
        };
        Profile::choose(&files.iter().map(parse).collect::<Vec<_>>(), context)
    }

    const CLUSTERS: &str = "
current-context: a
contexts: [{name: a, context: {cluster: a, user: me}}, {name: b, context: {cluster: b, user: me}}]
clusters: [{name: a, cluster: {server: 'https://127.0.0.1'}}, {name: b, cluster: {server: 'http://127.0.0.1'}}]
users: [{name: me, user: {token: second}}]";

    #[test]
    fn the_first_file_that_sets_a_thing_wins_and_paths_are_relative_to_it() {
        let first = "current-context: ''
users: [{name: me, user: {tokenFile: token, client-key: /key, exec: {command: bin/get}}}]";
        let files = [
            ("/one/empty", ""),
            ("/one/config", first),
            ("/two/config", CLUSTERS),
        ];
        let Profile { context, user, .. } = chosen(&files, None).unwrap();
        assert_eq!(context.unwrap(), "a");
        assert_eq!(user.file, Path::new("/one/config"));
        assert!(user.fields.token.is_none());
        assert_eq!(user.fields.token_file.unwrap(), "/one/token");
        assert_eq!(user.fields.client_key.unwrap(), "/key");
        assert_eq!(user.fields.exec.unwrap().command.unwrap(), "/one/bin/get");
    }

    #[test]
    fn no_credential_goes_over_plain_http() {
        let has_token = |context| {
            let profile = chosen(&[("/config", CLUSTERS)], Some(context)).unwrap();
            profile.user.fields.token.is_some()
        };
        assert_eq!(["a", "b"].map(has_token), [true, false]);
    }
}
