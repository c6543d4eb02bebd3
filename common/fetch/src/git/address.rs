//! Parses a repository's URL. No message repeats the URL, since a wrong one may hold a password.

use crate::step::invalid;
use pennant_api::Problem;
use percent_encoding::percent_decode_str;
use reqwest::Url;

pub(super) const SSH_PORT: u16 = 22;

#[derive(Debug, PartialEq)]
pub(super) enum Address {
    Http(Url),
    Ssh(SshAddress),
}

#[derive(Debug, PartialEq)]
pub(super) struct SshAddress {
    pub(super) user: String,
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) path: String,
}

impl SshAddress {
    /// Returns the command for the server's shell.
    pub(super) fn command(&self) -> String {
        format!("git-upload-pack '{}'", self.path.replace('\'', r"'\''"))
    }
}

pub(super) fn parse(url: &str, plain_http: bool) -> Result<Address, Problem> {
    if !url.contains("://") {
        let (user, rest) = url.split_once('@').ok_or_else(malformed)?;
        let (host, path) = rest.split_once(':').ok_or_else(malformed)?;
        return ssh(user, host, SSH_PORT, path);
    }
    let url = Url::parse(url).map_err(|_| malformed())?;
    if url.password().is_some() || (url.scheme() != "ssh" && !url.username().is_empty()) {
        return Err(invalid(
            "the Git URL has credentials in it; put them in a Secret, and name it in secretRef",
        ));
    }
    if url.query().is_some() || url.fragment().is_some() {
        return Err(invalid(
            "the Git URL has a ? or a #; choose a branch or a tag with ref, and a folder with path",
        ));
    }
    match url.scheme() {
        "http" if !plain_http => Err(invalid(
            "the Git URL starts with http://, which is not encrypted; use https://, or set plainHttp: true",
        )),
        "http" | "https" => Ok(Address::Http(url)),
        "ssh" => {
            let user = Some(url.username()).filter(|user| !user.is_empty());
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let path = percent_decode_str(url.path()).decode_utf8_lossy();
            // As in Git, /~alice/repo is in a home folder.
            let in_home = path.strip_prefix('/').filter(|path| path.starts_with('~'));
            let port = url.port().unwrap_or(SSH_PORT);
            ssh(user.unwrap_or("git"), host, port, in_home.unwrap_or(&path))
        }
        _ => Err(malformed()),
    }
}

fn ssh(user: &str, host: &str, port: u16, path: &str) -> Result<Address, Problem> {
    // The server would read a path that starts with a dash as an option.
    let is_odd = user.contains(':') || path.starts_with('-') || path.contains(char::is_control);
    if is_odd || [user, host, path].contains(&"") {
        return Err(malformed());
    }
    Ok(Address::Ssh(SshAddress {
        user: user.to_owned(),
        host: host.to_ascii_lowercase(),
        port,
        path: path.to_owned(),
    }))
}

fn malformed() -> Problem {
    invalid("the Git URL must be https://HOST/PATH, ssh://USER@HOST/PATH or USER@HOST:PATH")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ssh_urls_have_two_forms() {
        for (url, expected) in [
            ("git@Host:org/a.git", "git host 22 'org/a.git'"),
            ("ssh://me@host:2222/a%20b", "me host 2222 '/a b'"),
            ("ssh://host/~me/a", "git host 22 '~me/a'"),
            ("ssh://me@[::1]:23/a", "me ::1 23 '/a'"),
            ("git@host:it's", r"git host 22 'it'\''s'"),
        ] {
            let Ok(Address::Ssh(ssh)) = parse(url, false) else {
                panic!("{url} was refused");
            };
            let path = ssh.command().replace("git-upload-pack ", "");
            let parsed = format!("{} {} {} {path}", ssh.user, ssh.host, ssh.port);
            assert_eq!(parsed, expected);
        }
    }

    #[test]
    fn other_urls_are_refused_and_not_repeated() {
        for (url, message) in [
            ("http://host/a", "plainHttp"),
            ("https://hunter2@host/a", "secretRef"),
            ("ssh://me:hunter2@host/a", "secretRef"),
            ("https://host/a?token=hunter2", "has a ?"),
            ("me:hunter2@host:a", "must be"),
            ("file:///srv/a", "must be"),
            ("/srv/a", "must be"),
            ("git@host:--help", "must be"),
            ("ssh://host", "must be"),
        ] {
            let said = parse(url, false).unwrap_err().message;
            assert!(said.contains(message) && !said.contains("hunter2"), "{url}");
        }
    }
}
