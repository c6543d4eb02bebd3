//! Reads a request as a call to the Kubernetes API. Pure.
//!
//! Nothing of the caller's path, query or headers is passed on as it came. The request to the API
//! server is built anew from what was understood here, so the two cannot read it differently.

use http::{HeaderMap, Method, Uri, header};
use pennant_runtime::paths::escape;
use percent_encoding::percent_decode_str;

use super::refusal::Refusal;

/// These tell callers only about themselves. k9s needs them to start.
const REVIEWS: [&str; 3] = [
    "/apis/authentication.k8s.io/v1/selfsubjectreviews",
    "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
    "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
];

#[derive(Debug, PartialEq)]
pub enum Call {
    /// Discovery, a schema or a review, which hold nothing of any object. It has the path and query.
    Public(String),
    Resource(ResourceCall),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
        }
    }
}

/// A part that the path lacks is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct ResourceCall {
    pub verb: Verb,
    pub group: String,
    pub version: String,
    pub namespace: String,
    pub resource: String,
    pub name: String,
    pub subresource: String,
    pub query: Query,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query(Vec<(String, String)>);

impl Query {
    fn of(uri: &Uri) -> Self {
        let text = uri.query().unwrap_or_default();
        Self(
            form_urlencoded::parse(text.as_bytes())
                .into_owned()
                .collect(),
        )
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let found = self.0.iter().find(|(key, _)| key == name);
        found.map(|(_, value)| value.as_str())
    }

    /// The API server takes any value but these two for true.
    pub fn is_set(&self, name: &str) -> bool {
        (self.get(name)).is_some_and(|it| it != "0" && !it.eq_ignore_ascii_case("false"))
    }

    pub fn only(&self, names: &[&str]) -> Self {
        let kept = self
            .0
            .iter()
            .filter(|(key, _)| names.contains(&key.as_str()));
        Self(kept.cloned().collect())
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.0.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    fn encoded(&self) -> String {
        let pair = |(key, value): &(String, String)| format!("{}={}", escape(key), escape(value));
        self.0.iter().map(pair).collect::<Vec<_>>().join("&")
    }
}

impl ResourceCall {
    pub fn is(&self, group: &str, resource: &str) -> bool {
        self.group == group && self.resource == resource
    }

    pub fn api_version(&self) -> String {
        match self.group.as_str() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }

    pub fn uri(&self, query: &Query) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = if self.namespace.is_empty() {
            ""
        } else {
            "namespaces"
        };
        let segments = [
            root,
            &self.group,
            &self.version,
            scope,
            &self.namespace,
            &self.resource,
            &self.name,
            &self.subresource,
        ];
        uri(segments.into_iter().filter(|it| !it.is_empty()), query)
    }

    /// Returns the call that reads the whole object of this one.
    pub fn get_object(&self) -> Self {
        Self {
            verb: Verb::Get,
            subresource: String::new(),
            ..self.clone()
        }
    }

    /// Names what is asked for, as in `pods/web in the namespace shop`.
    pub fn describe(&self) -> String {
        let what = match self.name.as_str() {
            "" => format!("the list of {}", self.resource),
            name => format!("{}/{name}", self.resource),
        };
        match self.namespace.as_str() {
            "" => what,
            namespace => format!("{what} in the namespace {namespace}"),
        }
    }
}

fn uri<'a>(segments: impl Iterator<Item = &'a str>, query: &Query) -> String {
    let path: String = segments.map(|it| format!("/{}", escape(it))).collect();
    match query.0.is_empty() {
        true => path,
        false => format!("{path}?{}", query.encoded()),
    }
}

pub fn parse(method: &Method, target: &Uri, headers: &HeaderMap) -> Result<Call, Refusal> {
    check_headers(headers)?;
    let (owned, query) = (segments(target.path())?, Query::of(target));
    let segments: Vec<&str> = owned.iter().map(String::as_str).collect();
    let (group, version, rest) = match segments[..] {
        _ if method == Method::POST && REVIEWS.contains(&target.path()) => {
            return Ok(Call::Public(target.path().to_owned()));
        }
        ["version"]
        | ["api"]
        | ["api", _]
        | ["apis"]
        | ["apis", _]
        | ["apis", _, _]
        | ["openapi", ..]
            if method == Method::GET =>
        {
            return Ok(Call::Public(uri(
                segments.into_iter(),
                &query.only(&["hash"]),
            )));
        }
        ["api", version, ref rest @ ..] => ("", version, rest),
        ["apis", group, version, ref rest @ ..] => (group, version, rest),
        _ => return Err(Refusal::Unsupported("use this path")),
    };
    let (namespace, rest) = match rest {
        ["namespaces", _, "status" | "finalize"] => ("", rest),
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        _ => ("", rest),
    };
    let (resource, name, subresource) = match *rest {
        ["watch" | "proxy", ..] => return Err(Refusal::Unsupported("use this path")),
        [resource] => (resource, "", ""),
        [resource, name] => (resource, name, ""),
        [resource, name, subresource] => (resource, name, subresource),
        _ => return Err(Refusal::Unsupported("use this path")),
    };
    Ok(Call::Resource(ResourceCall {
        verb: verb(method, !name.is_empty(), subresource, &query)?,
        group: group.to_owned(),
        version: version.to_owned(),
        namespace: namespace.to_owned(),
        resource: resource.to_owned(),
        name: name.to_owned(),
        subresource: subresource.to_owned(),
        query,
    }))
}

fn segments(path: &str) -> Result<Vec<String>, Refusal> {
    let decode = |segment| {
        let text = percent_decode_str(segment).decode_utf8().ok()?;
        let is_plain = !matches!(&*text, "" | "." | "..") && !text.contains(['/', '%']);
        is_plain.then(|| text.into_owned())
    };
    let all = path.strip_suffix('/').unwrap_or(path).split('/').skip(1);
    (all.map(decode).collect::<Option<_>>()).ok_or(Refusal::Malformed("the path is malformed"))
}

fn verb(
    method: &Method,
    is_named: bool,
    subresource: &str,
    query: &Query,
) -> Result<Verb, Refusal> {
    Ok(match (method.as_str(), is_named) {
        ("GET", true) => Verb::Get,
        ("GET", false) if query.is_set("watch") => Verb::Watch,
        ("GET", false) => Verb::List,
        ("POST", _) if is_named != subresource.is_empty() => Verb::Create,
        ("PUT", true) => Verb::Update,
        ("PATCH", true) => Verb::Patch,
        ("DELETE", true) => Verb::Delete,
        _ => return Err(Refusal::Unsupported("use this method here")),
    })
}

/// These headers would be dropped anyway. Refusing tells the caller that they had no effect.
fn check_headers(headers: &HeaderMap) -> Result<(), Refusal> {
    let mentions = |name, word: &str| {
        let mut values = headers.get_all(name).into_iter();
        values.any(|it| {
            String::from_utf8_lossy(it.as_bytes())
                .to_lowercase()
                .contains(word)
        })
    };
    let names_a_user = |name: &str| name.starts_with("impersonate") || name.starts_with("x-remote");
    let is_refused = headers.keys().any(|name| names_a_user(name.as_str()))
        || headers.contains_key(header::AUTHORIZATION)
        || mentions(header::CONNECTION, "impersonate")
        || mentions(header::CONNECTION, "authorization")
        || mentions(header::SEC_WEBSOCKET_PROTOCOL, "bearer");
    match is_refused {
        true => Err(Refusal::Impersonation),
        false => Ok(()),
    }
}

#[cfg(test)]
pub fn resource_call(line: &str) -> Result<ResourceCall, Refusal> {
    let (method, target) = line.split_once(' ').unwrap();
    match parse(
        &method.parse().unwrap(),
        &target.parse().unwrap(),
        &HeaderMap::new(),
    )? {
        Call::Resource(call) => Ok(call),
        Call::Public(uri) => panic!("{uri} is public"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_path_is_read_as_the_api_server_reads_it() {
        for (line, wanted) in [
            ("GET /api/v1/pods", "list //pods//"),
            ("GET /api/v1/namespaces/a/pods?watch=yes", "watch /a/pods//"),
            (
                "GET /api/v1/namespaces/a/pods/?watch=False",
                "list /a/pods//",
            ),
            ("GET /api/v1/namespaces/a/pods/p?watch=1", "get /a/pods/p/"),
            (
                "POST /api/v1/namespaces/a/pods/p/exec",
                "create /a/pods/p/exec",
            ),
            ("GET /api/v1/namespaces/a", "get //namespaces/a/"),
            (
                "PUT /api/v1/namespaces/a/finalize",
                "update //namespaces/a/finalize",
            ),
            ("GET /api/v1/namespaces/a/%73ecrets/s", "get /a/secrets/s/"),
            (
                "PATCH /apis/g.io/v1/roles/system%3Aa",
                "patch g.io//roles/system:a/",
            ),
            (
                "GET /api/v1/namespaces/a/pods/../secrets",
                "the path is malformed",
            ),
            (
                "GET /api/v1/namespaces/a/pods/%2e%2e/secrets",
                "the path is malformed",
            ),
            (
                "GET /api/v1/namespaces/a/pods/p%2Fexec",
                "the path is malformed",
            ),
            ("GET /openapi/../api/v1/secrets", "the path is malformed"),
            ("GET /api/v1//secrets", "the path is malformed"),
            (
                "GET /api/v1/watch/secrets",
                "a session cannot use this path",
            ),
            (
                "GET /api/v1/namespaces/a/pods/p/proxy/x",
                "a session cannot use this path",
            ),
            ("GET /metrics", "a session cannot use this path"),
            (
                "DELETE /api/v1/namespaces/a/pods",
                "a session cannot use this method here",
            ),
            (
                "POST /api/v1/namespaces/a/pods/p",
                "a session cannot use this method here",
            ),
        ] {
            let found = resource_call(line).map_or_else(
                |refusal| refusal.to_string(),
                |it| {
                    let parts = [it.group, it.namespace, it.resource, it.name, it.subresource];
                    format!("{} {}", it.verb.name(), parts.join("/"))
                },
            );
            assert_eq!(found, wanted, "{line}");
        }
    }

    #[test]
    fn no_header_can_name_another_user() {
        for (name, value) in [
            ("Impersonate-User", "admin"),
            ("IMPERSONATE-GROUP", "system:masters"),
            ("Impersonate_Uid", "1"),
            ("Impersonate-Extra-Scopes", "all"),
            ("X-Remote-User", "admin"),
            ("Authorization", "Bearer other"),
            ("Connection", "keep-alive, IMPERSONATE-User"),
            ("Connection", "Authorization"),
            (
                "Sec-WebSocket-Protocol",
                "base64url.bearer.authorization.k8s.io.eA",
            ),
        ] {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            let parsed = parse(&Method::GET, &Uri::from_static("/version"), &headers);
            assert_eq!(parsed, Err(Refusal::Impersonation), "{name}");
        }
    }

    proptest! {
        #[test]
        fn the_request_that_is_sent_on_means_what_was_checked(
            path in "/(api/v1|apis/apps/v1)(/(namespaces|pods|status|watch|a%3Fb|a%23|%2e|a;b|%25|a%20b)){1,5}",
            query in "((watch|a%26b|x)=(1|%26|a\\+b|)&){0,3}",
        ) {
            if let Ok(call) = resource_call(&format!("GET {path}?{query}")) {
                let again = resource_call(&format!("GET {}", call.uri(&call.query)));
                prop_assert_eq!(again, Ok(call));
            }
        }
    }
}
