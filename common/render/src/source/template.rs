//! Renders a `template` source, which is YAML with MiniJinja expressions.

use pennant_api::Problem;
use pennant_manifest::files;
use serde_json::Value;

use super::Sources;
use crate::{
    Inputs, Rendered, agent::Agent, object::Collector, placeholder::Vocabulary, problem,
    redact::ControlRenders, rendered::error_without_secrets, template,
};

impl Sources {
    /// Renders `valuesTemplate`, which sees the first layer of values and so no secret.
    pub async fn values_template(&self, inputs: &Inputs<'_>, text: &str) -> Result<Value, Problem> {
        let _permit = self.template_renders.acquire().await;
        let values = inputs.addon_template.values.clone().into();
        let output = template::render(text, inputs, values, None).await;
        let output = output
            .map_err(|it| Problem::clipped(it.reason, format!("valuesTemplate: {}", it.message)))?;
        files::values("the output of valuesTemplate", &output)
            .map_err(|it| problem::failed(it.to_string()))
    }

    /// A template with secret values runs twice: a run with placeholders shows which fields they reach.
    pub async fn template(
        &self,
        inputs: &Inputs<'_>,
        text: &str,
        agent: &Agent,
    ) -> Result<Rendered, Problem> {
        let capabilities = self.store.capabilities(inputs, agent).await?;
        let apis = capabilities.unwrap_or_default().apis;
        let _permit = self.template_renders.acquire().await;
        let run = async |secrets: &[Value]| {
            let output =
                template::render(text, inputs, inputs.values(secrets), Some(&apis)).await?;
            let mut collector = Collector::new(inputs)?;
            tokio::task::block_in_place(|| collector.read("the template's output", &output, Some))?;
            collector.finish()
        };
        let mut words = Vocabulary::default();
        let objects = run(&inputs.secrets).await;
        if inputs.secrets.is_empty() {
            return Rendered::new(inputs, &objects?, &ControlRenders::default(), &words);
        }
        words.add_source(text);
        words.add_values(&inputs.values(&[]));
        let placeholders: Vec<Value> = inputs
            .secrets
            .iter()
            .map(|it| words.placeholder(it))
            .collect();
        let (objects, with_placeholders) = match (objects, run(&placeholders).await) {
            (Ok(objects), with_placeholders) => (objects, with_placeholders.unwrap_or_default()),
            (Err(error), with_placeholders) => {
                return Err(error_without_secrets(&error, with_placeholders));
            }
        };
        let controls = ControlRenders {
            with_placeholders: Some(&with_placeholders),
            ..ControlRenders::default()
        };
        Rendered::new(inputs, &objects, &controls, &words)
    }
}
