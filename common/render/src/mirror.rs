//! Rewrites the images of a rendered object to a cluster's mirrors. It does no I/O.

use pennant_api::cluster::ImageMirror;
use serde_json::Value;

const DOCKER_HUB: &str = "docker.io";
const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

/// Finds pod specs by their shape, so that those of custom resources are rewritten too.
pub fn apply(mirrors: &[ImageMirror], object: &mut Value) {
    if mirrors.is_empty() || object["kind"] == "CustomResourceDefinition" {
        return;
    }
    if object["kind"] == "AgentUpgrade" && object["apiVersion"] == "pennant.dev/v1" {
        return replace(mirrors, object.pointer_mut("/spec/image"));
    }
    walk(mirrors, object);
}

fn walk(mirrors: &[ImageMirror], value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| walk(mirrors, it)),
        Value::Object(fields) => {
            for (name, field) in fields {
                let pointer = match name.as_str() {
                    "volumes" => "/image/reference",
                    name if CONTAINER_LISTS.contains(&name) => "/image",
                    _ => "",
                };
                match field.as_array_mut().filter(|_| !pointer.is_empty()) {
                    Some(items) => {
                        (items.iter_mut()).for_each(|it| replace(mirrors, it.pointer_mut(pointer)))
                    }
                    None => walk(mirrors, field),
                }
            }
        }
        _ => {}
    }
}

fn replace(mirrors: &[ImageMirror], field: Option<&mut Value>) {
    if let Some(Value::String(image)) = field
        && let Some(mirrored) = rewrite(mirrors, image)
    {
        *image = mirrored;
    }
}

/// The longest source that matches wins. The tag and the digest stay.
fn rewrite(mirrors: &[ImageMirror], image: &str) -> Option<String> {
    let folder_end = image.split('@').next()?.rfind('/').map_or(0, |at| at + 1);
    let name_end = image[folder_end..]
        .find([':', '@'])
        .map_or(image.len(), |at| folder_end + at);
    let (repository, version) = image.split_at(name_end);
    let repository = in_full(Some(repository).filter(|it| !it.is_empty())?);
    let matching = mirrors.iter().filter_map(|it| {
        let source = with_usual_host(it.source.trim_end_matches('/'));
        // docker.io/nginx may be a folder, or the image docker.io/library/nginx.
        let rest =
            (repository.strip_prefix(&source)).or((repository == in_full(&source)).then_some(""))?;
        (rest.is_empty() || rest.starts_with('/'))
            .then_some((rest, it.mirror.trim_end_matches('/')))
    });
    let (rest, mirror) = matching.min_by_key(|(rest, _)| rest.len())?;
    Some(format!("{mirror}{rest}{version}"))
}

/// Reads a short name as container runtimes do: `nginx` is `docker.io/library/nginx`.
fn in_full(repository: &str) -> String {
    let names_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
    let full = match repository.split_once('/') {
        Some((first, _)) if names_host(first) => with_usual_host(repository),
        _ => format!("{DOCKER_HUB}/{repository}"),
    };
    match full.split_once('/') {
        Some((DOCKER_HUB, name)) if !name.contains('/') => format!("{DOCKER_HUB}/library/{name}"),
        _ => full,
    }
}

fn with_usual_host(name: &str) -> String {
    let (host, path) = name.split_at(name.find('/').unwrap_or(name.len()));
    match host {
        "index.docker.io" | "registry-1.docker.io" => format!("{DOCKER_HUB}{path}"),
        _ => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn mirrors() -> Vec<ImageMirror> {
        let all = [
            ("docker.io", "m/hub"),
            ("quay.io/team", "m/team/"),
            ("quay.io/team/app", "m/app"),
            ("host:5000", "m"),
        ];
        Vec::from(all.map(|(source, mirror)| ImageMirror {
            source: source.into(),
            mirror: mirror.into(),
        }))
    }

    #[test]
    fn whole_segments_match_and_versions_stay() {
        for (image, wanted) in [
            ("nginx", Some("m/hub/library/nginx")),
            (
                "nginx:1.2@sha256:ab",
                Some("m/hub/library/nginx:1.2@sha256:ab"),
            ),
            ("index.docker.io/nginx:1", Some("m/hub/library/nginx:1")),
            (
                "grafana/loki@sha256:ab",
                Some("m/hub/grafana/loki@sha256:ab"),
            ),
            ("quay.io/team/other:1", Some("m/team/other:1")),
            ("quay.io/team/app:1", Some("m/app:1")),
            ("quay.io/team/apples", Some("m/team/apples")),
            ("quay.io/teams/app", None),
            ("host:5000/app:1", Some("m/app:1")),
            ("docker.io.example.com/app", None),
            ("localhost/app", None),
            ("", None),
        ] {
            assert_eq!(rewrite(&mirrors(), image).as_deref(), wanted, "{image}");
        }
    }

    #[test]
    fn only_the_images_of_pods_change() {
        let object = |image: &str| {
            let container = json!([{"image": image, "env": [{"name": "image", "value": "a/b"}]}]);
            let pod = json!({"initContainers": container, "containers": container, "volumes": [{"image": {"reference": image}}]});
            json!({"spec": {"image": "a/b", "jobTemplate": {"spec": {"template": {"spec": pod}}}}})
        };
        let mut cron_job = object("a/b");
        apply(&mirrors(), &mut cron_job);
        assert_eq!(cron_job, object("m/hub/a/b"));
    }

    proptest! {
        #[test]
        fn any_text_keeps_what_follows_its_at_sign(image in "[aé/:.@]{0,12}") {
            if let (Some(mirrored), Some(at)) = (rewrite(&mirrors(), &image), image.find('@')) {
                prop_assert!(mirrored.ends_with(&image[at..]));
            }
        }
    }
}
