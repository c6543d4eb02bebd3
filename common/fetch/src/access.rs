//! The credentials and the trust for one server.

use reqwest::Url;

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Access {
    /// A username, and a password or a token.
    pub login: Option<(String, String)>,
    /// The certificate of a private CA, in PEM.
    pub ca: Option<String>,
    /// A private key for SSH.
    pub identity: Option<String>,
    /// The server's SSH keys, in OpenSSH's format.
    pub known_hosts: Option<String>,
    pub plain_http: bool,
}

/// The server that a checkout came from.
#[derive(Clone, Copy)]
pub struct Server<'a> {
    pub url: &'a str,
    pub access: &'a Access,
}

impl Server<'_> {
    /// The source's files choose `repository`. So it gets the trust only on the same host, and the
    /// login only on the same port too.
    pub(crate) fn access_to(self, repository: &str) -> Access {
        let parse = |url: &str| Url::parse(&url.replacen("oci://", "https://", 1)).ok();
        match parse(self.url).zip(parse(repository)) {
            Some((own, other)) if own.origin() == other.origin() => self.access.clone(),
            Some((own, other)) if own.host_str() == other.host_str() => Access {
                ca: self.access.ca.clone(),
                plain_http: self.access.plain_http,
                ..Access::default()
            },
            _ => Access::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_stay_on_their_port_and_under_tls() {
        let access = Access {
            login: Some(Default::default()),
            ..Access::default()
        };
        let server = Server {
            url: "https://git.example.com/fleet.git",
            access: &access,
        };
        for (repository, wanted) in [
            ("https://git.example.com/api/charts", true),
            ("oci://git.example.com/charts", true),
            ("oci://git.example.com:5050/charts", false),
            ("http://git.example.com/charts", false),
            ("https://git.example.com.example.net", false),
            ("https://git.example.com@example.net", false),
            ("oci://example.com/git.example.com", false),
        ] {
            assert_eq!(
                server.access_to(repository).login.is_some(),
                wanted,
                "{repository}"
            );
        }
    }
}
