//! Looks for a valid signature in the two places where cosign stores them.

use pennant_api::{Problem, Reason};

use super::{cosign::Keys, manifest::Descriptor, repository::Repository};
use crate::step::problem;

/// This many of each format are tried, from the end of the list, where cosign adds new ones.
const MAX_SIGNATURES: usize = 32;
const SIGNATURE_BYTES: usize = 256 << 10;
const SIGNATURE: &str = "dev.cosignproject.cosign/signature";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const EMPTY_CONFIG: &str = "application/vnd.oci.empty.v1+json";

/// This is what the search has met, short of a valid signature.
#[derive(Default)]
struct Search {
    has_others: bool,
    was_cut_short: bool,
    /// One signature that cannot be read must not hide a valid one.
    failure: Option<Problem>,
}

pub async fn verify(repository: &mut Repository, digest: &str, keys: &Keys) -> Result<(), Problem> {
    let mut search = Search::default();
    if search.in_tag(repository, digest, keys).await
        || search.in_referrers(repository, digest, keys).await
    {
        return Ok(());
    }
    let artifact = format!("{}@{digest}", repository.name());
    let message = match search {
        Search {
            failure: Some(failure),
            ..
        } => return Err(failure),
        Search {
            was_cut_short: true,
            ..
        } => format!(
            "none of the last {MAX_SIGNATURES} signatures of {artifact} is by a key in verify.secretRef; delete those that are not needed"
        ),
        Search {
            has_others: true, ..
        } => format!(
            "{artifact} has no valid signature by a key in verify.secretRef; sign it with one of those keys, or add the signer's key"
        ),
        _ => format!("{artifact} is not signed; sign it with cosign sign --key"),
    };
    Err(problem(Reason::SignatureInvalid, message))
}

impl Search {
    async fn in_tag(&mut self, repository: &mut Repository, digest: &str, keys: &Keys) -> bool {
        let tag = format!("{}.sig", digest.replace(':', "-"));
        let manifest = self.note(repository.find_tagged(&tag).await);
        let manifest = manifest.flatten().unwrap_or_default();
        for layer in self.last(manifest.layers()) {
            if let Some(signature) = layer.annotation(SIGNATURE)
                && let Some(payload) = self.read(repository, layer).await
                && keys.signed_payload(digest, &payload, signature)
            {
                return true;
            }
        }
        false
    }

    async fn in_referrers(
        &mut self,
        repository: &mut Repository,
        digest: &str,
        keys: &Keys,
    ) -> bool {
        let mut referrers = (self.note(repository.referrers(digest).await)).unwrap_or_default();
        // Some clients and registries list the config's type in place of the artifact's.
        referrers.retain(|it| {
            (it.artifact_type.as_ref())
                .is_none_or(|it| it.starts_with(BUNDLE) || it == EMPTY_CONFIG)
        });
        for referrer in self.last(&referrers) {
            let manifest = self.note(repository.find_manifest(&referrer.digest).await);
            let manifest = manifest.flatten().unwrap_or_default();
            if let Some(layer) = manifest.layers().first()
                && layer.media_type.starts_with(BUNDLE)
                && let Some(bundle) = self.read(repository, layer).await
                && keys.signed_bundle(digest, &bundle)
            {
                return true;
            }
        }
        false
    }

    async fn read(&mut self, repository: &mut Repository, layer: &Descriptor) -> Option<Vec<u8>> {
        self.has_others = true;
        self.note(repository.blob(layer, SIGNATURE_BYTES).await)
    }

    fn last<'a>(&mut self, all: &'a [Descriptor]) -> Vec<&'a Descriptor> {
        self.was_cut_short |= all.len() > MAX_SIGNATURES;
        all.iter().rev().take(MAX_SIGNATURES).collect()
    }

    /// Keeps the registry's first failure. Something malformed or too large is just no signature.
    fn note<T>(&mut self, outcome: Result<T, Problem>) -> Option<T> {
        match outcome {
            Ok(value) => return Some(value),
            Err(it) if it.reason == Reason::SourceUnavailable => _ = self.failure.get_or_insert(it),
            Err(_) => {}
        }
        None
    }
}
