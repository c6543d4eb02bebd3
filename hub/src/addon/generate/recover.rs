//! Stores a chart's deleted content again, byte for byte, so that no generated value changes.

use pennant_common::{
    api::addon::Helm,
    content::{Address, Content},
};
use pennant_render::{Context, Error};

use super::Job;
use crate::addon::stored_render::Manifests;

impl<'a> Job<'a> {
    /// Returns whether all the content is there in the end.
    pub(super) async fn recover(
        &'a self,
        chart: &'a Helm,
        manifests: &Manifests,
        context: &Context,
    ) -> Result<bool, Error> {
        let (store, refs) = (&self.hub.content_store, manifests.refs());
        if store.keep(&refs, self.distrust).await? {
            return Ok(true);
        }
        tracing::warn!(
            cluster = self.inputs.facts.name,
            "stored content is gone; rebuilding it"
        );
        // Most charts give the same bytes again, which takes no agent.
        let rendering = async {
            self.open(chart, self.reach.lookups())
                .await?
                .render(context)
                .await
        };
        if let Some(rendered) = rendering.await.ok().filter(|it| !it.is_random) {
            self.own(&self.build(&rendered.objects).await?).await?;
            if store.keep(&refs, true).await? {
                return Ok(true);
            }
        }
        let bundle = self.reach.agent.bundle().await?;
        let mut rest: Vec<&str> = bundle
            .iter()
            .skip(manifests.inline.len())
            .map(|it| it.get())
            .collect();
        for address in refs {
            let content = |lines: &[&str]| match (address, lines.join("\n").into_bytes()) {
                (Address::Plain(_), bytes) => Content::plain(bytes),
                (Address::Keyed(_), bytes) => {
                    Content::keyed(bytes, self.owner(), &self.generator.key)
                }
            };
            let is_it = |lines: &[&str]| content(lines).address == address;
            let Some(length) = tokio::task::block_in_place(|| run_length(&rest, is_it)) else {
                return Ok(false);
            };
            store.store(&content(&rest[..length]), true).await?;
            rest.drain(..length);
        }
        Ok(true)
    }
}

/// How many of the first `lines` make up a piece of content.
fn run_length(lines: &[&str], is_it: impl Fn(&[&str]) -> bool) -> Option<usize> {
    (1..=lines.len()).find(|length| is_it(&lines[..*length]))
}
