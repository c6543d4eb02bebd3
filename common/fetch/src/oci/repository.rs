//! Reads a repository's tags, manifests and blobs. Whatever is read by digest is checked against it.

use pennant_api::{Problem, digest::Digest};
use reqwest::{
    Method, Response, StatusCode,
    header::{HeaderName, LINK},
};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    address,
    manifest::{Descriptor, Manifest},
    session::{Session, header},
};
use crate::{
    Access, range,
    step::{blocking, invalid},
};

/// This is the size that the specification asks every client to accept.
const MANIFEST_BYTES: usize = 4 << 20;
/// These limit a list of tags or referrers, with all its pages.
const LIST_BYTES: usize = 16 << 20;
const MAX_PAGES: usize = 200;
const MAX_TAGS: usize = 100_000;
const CONTENT_DIGEST: HeaderName = HeaderName::from_static("docker-content-digest");

pub struct Repository(Session);

#[derive(Deserialize)]
struct Tags {
    tags: Option<Vec<String>>,
}

impl Repository {
    pub async fn open(url: &str, access: &Access) -> Result<Self, Problem> {
        Session::open(url, access).await.map(Self)
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Returns the highest tag in the range, with the `+` that Helm has stored as `_`.
    pub async fn highest_tag(&mut self, range: &str) -> Result<String, Problem> {
        range::highest(range, [])?;
        let first = self.0.request(Method::GET, "tags/list?n=1000").await?;
        let pages: Vec<Tags> = self.pages(first, "a list of tags").await?;
        let tags = pages.into_iter().filter_map(|page| page.tags).flatten();
        let tags = tags.take(MAX_TAGS + 1).map(|tag| tag.replace('_', "+"));
        let tags: Vec<String> = tags.collect();
        if tags.len() > MAX_TAGS {
            let what = format!("has more than {MAX_TAGS} tags; name one in place of a range");
            return Err(self.0.fault(&what));
        }
        let found = range::highest(range, tags.iter().map(String::as_str))?;
        let what = format!("has no tag in the range {range:?}; push one, or change the range");
        found.map(str::to_owned).ok_or_else(|| self.0.fault(&what))
    }

    pub async fn digest_of(&mut self, tag: &str) -> Result<String, Problem> {
        let path = format!("manifests/{}", address::tag(tag)?);
        // Docker Hub counts a GET as a pull, but not a HEAD.
        let answer = self.0.request(Method::HEAD, &path).await?;
        if answer.status() == StatusCode::NOT_FOUND {
            let what = format!("has no tag {tag}; push it, or correct the URL or the tag");
            return Err(self.0.fault(&what));
        }
        self.0.check(answer.status())?;
        if let Ok(digest) = address::digest(header(&answer, CONTENT_DIGEST)) {
            return Ok(digest.to_owned());
        }
        let answer = self.0.request(Method::GET, &path).await?;
        let body = self.0.read(answer, "a manifest", MANIFEST_BYTES).await?;
        Ok(digest_text(&body))
    }

    pub async fn manifest(&mut self, digest: &str) -> Result<Manifest, Problem> {
        let found = self.find_manifest(digest).await?;
        let what = format!("has no artifact {digest}; push it again, or name another");
        found.ok_or_else(|| self.0.fault(&what))
    }

    pub async fn find_manifest(&mut self, digest: &str) -> Result<Option<Manifest>, Problem> {
        match self.manifest_bytes(address::digest(digest)?).await? {
            Some(body) => (self.parse(&self.checked(body, digest).await?, "a manifest")).map(Some),
            None => Ok(None),
        }
    }

    pub async fn find_tagged(&mut self, tag: &str) -> Result<Option<Manifest>, Problem> {
        let body = self.manifest_bytes(&address::tag(tag)?).await?;
        body.map(|it| self.parse(&it, "a manifest")).transpose()
    }

    /// The URLs that a descriptor may list are never followed.
    pub async fn blob(&mut self, blob: &Descriptor, limit: usize) -> Result<Vec<u8>, Problem> {
        let path = format!("blobs/{}", address::digest(&blob.digest)?);
        if blob.size > limit {
            let (name, limit) = (self.name(), limit >> 20);
            return Err(invalid(format!(
                "{name} has a layer of more than {limit} MiB"
            )));
        }
        let answer = self.0.request(Method::GET, &path).await?;
        let body = self.0.read(answer, "a layer", blob.size).await?;
        self.checked(body, &blob.digest).await
    }

    /// Lists the manifests that have `digest` as their subject.
    pub async fn referrers(&mut self, digest: &str) -> Result<Vec<Descriptor>, Problem> {
        let path = format!("referrers/{}", address::digest(digest)?);
        let first = self.0.request(Method::GET, &path).await?;
        let pages: Vec<Manifest> = match first.status().as_u16() {
            // In a registry without this API, clients keep the list under a tag.
            400 | 404..=406 => Vec::from_iter(self.find_tagged(&digest.replace(':', "-")).await?),
            _ => self.pages(first, "a list of referrers").await?,
        };
        Ok(pages
            .iter()
            .flat_map(Manifest::manifests)
            .cloned()
            .collect())
    }

    async fn manifest_bytes(&mut self, reference: &str) -> Result<Option<Vec<u8>>, Problem> {
        let path = format!("manifests/{reference}");
        let answer = self.0.request(Method::GET, &path).await?;
        if answer.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        (self.0.read(answer, "a manifest", MANIFEST_BYTES).await).map(Some)
    }

    async fn pages<T: DeserializeOwned>(
        &mut self,
        mut answer: Response,
        what: &str,
    ) -> Result<Vec<T>, Problem> {
        let (mut pages, mut bytes) = (Vec::new(), 0);
        while pages.len() < MAX_PAGES && bytes <= LIST_BYTES {
            let next = next_page(header(&answer, LINK)).and_then(|it| answer.url().join(it).ok());
            let body = self.0.read(answer, what, MANIFEST_BYTES).await?;
            bytes += body.len();
            pages.push(self.parse(&body, what)?);
            let Some(next) = next else { return Ok(pages) };
            answer = self.0.request(Method::GET, next.as_str()).await?;
        }
        let size = LIST_BYTES >> 20;
        let what = format!("sent {what} of more than {MAX_PAGES} pages or {size} MiB");
        Err(self.0.fault(&what))
    }

    async fn checked(&self, body: Vec<u8>, digest: &str) -> Result<Vec<u8>, Problem> {
        let (found, body) = blocking(move || Ok((digest_text(&body), body))).await?;
        if found == digest {
            return Ok(body);
        }
        let what = format!("sent content that does not match its digest {digest}; push it again");
        Err(self.0.fault(&what))
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8], what: &str) -> Result<T, Problem> {
        serde_json::from_slice(body).map_err(|_| {
            let what = format!("sent {what} that cannot be read; check that it is an OCI registry");
            self.0.fault(&what)
        })
    }
}

fn digest_text(bytes: &[u8]) -> String {
    format!("sha256:{}", Digest::of(bytes))
}

/// Reads a `Link` header.
fn next_page(links: &str) -> Option<&str> {
    let mut links = links.split('<').filter_map(|link| link.split_once('>'));
    Some(links.find(|(_, about)| about.contains("next"))?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_link_to_the_next_page_is_followed() {
        let links = r#"</a?last=next>; rel="prev", </b?n=1,2>; rel="next""#;
        assert_eq!(next_page(links), Some("/b?n=1,2"));
        assert_eq!(next_page(""), None);
    }
}
