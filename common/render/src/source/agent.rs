//! Renders an `agent` source, as the one object that asks the agent to upgrade itself.

use pennant_api::{
    Problem,
    agent_upgrade::{AgentUpgrade, AgentUpgradeSpec},
};
use serde_json::json;

use crate::{
    Inputs, Rendered, layers, object::Collector, placeholder::Vocabulary, redact::ControlRenders,
};

pub fn render(inputs: &Inputs<'_>, spec: &AgentUpgradeSpec) -> Result<Rendered, Problem> {
    let instance = layers::instance(inputs.addon_template, &inputs.facts.labels);
    let mut collector = Collector::new(inputs)?;
    collector.push(json!(AgentUpgrade::new(
        &instance.to_string(),
        spec.clone()
    )))?;
    let (controls, words) = (ControlRenders::default(), Vocabulary::default());
    Rendered::new(inputs, &collector.finish()?, &controls, &words)
}
