//! Prints data as JSON or YAML, with no control character left raw.

use anyhow::Result;
use clap::ValueEnum;
use pennant_api::text;
use serde::Serialize;
use serde_json::Value;

use super::print;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

pub fn to_yaml(value: &Value) -> Result<String> {
    let yaml = serde_saphyr::to_string(value)?;
    // Fall back to JSON, which is valid YAML and can escape any character.
    match yaml.contains(|c| text::is_control(c) && !matches!(c, '\n' | '\t')) {
        true => Ok(to_json(value) + "\n"),
        false => Ok(yaml),
    }
}

/// Also escapes the control characters that serde_json leaves as they are.
fn to_json(value: &Value) -> String {
    let mut out = String::new();
    for c in format!("{value:#}").chars() {
        match c != '\n' && text::is_control(c) {
            true => out += &format!("\\u{:04x}", u32::from(c)),
            false => out.push(c),
        }
    }
    out
}

pub fn encode(format: Format, data: &impl Serialize) -> Result<String> {
    let value = serde_json::to_value(data)?;
    match format {
        Format::Json => Ok(to_json(&value)),
        Format::Yaml => to_yaml(&value),
    }
}

pub fn data(format: Format, data: &impl Serialize) -> Result<()> {
    print(&encode(format, data)?)
}

pub fn yaml(documents: &[Value]) -> Result<()> {
    let each: Result<Vec<String>> = documents.iter().map(to_yaml).collect();
    print(&each?.join("---\n"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn data_spells_control_characters_out_and_reads_back_the_same() {
        for c in ['\u{1b}', '\r', '\u{7f}', '\u{85}', '\u{9b}', '\u{202e}'] {
            for text in [format!("a{c}b"), format!("a\n{c}\nb\n")] {
                let value = json!({"reason": text});
                for format in [Format::Json, Format::Yaml] {
                    let out = encode(format, &value).unwrap();
                    assert!(!out.contains(c), "{out:?}");
                    assert_eq!(
                        pennant_manifest::files::values("out", out.as_bytes()).unwrap(),
                        value
                    );
                }
            }
        }
    }

    #[test]
    fn printed_yaml_reads_back_the_same() {
        let tricky = [
            "0644",
            "yes",
            "n",
            "on",
            "1e3",
            "0x1F",
            "1_000",
            "~",
            "",
            " a",
            "a: b",
            "a\n b\n\n",
            "12:30",
            "=",
            "<<",
        ];
        let data: serde_json::Map<_, _> = tricky
            .iter()
            .map(|text| (text.to_string(), json!(text)))
            .collect();
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data});
        let text = serde_saphyr::to_string(&object).unwrap();
        assert_eq!(
            pennant_manifest::files::parse("out", text.as_bytes()).unwrap()[0].object,
            object
        );
    }
}
