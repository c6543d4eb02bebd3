//! Reads the PEM fields of a kubeconfig.

use std::fs;

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD};

/// Returns the PEM text of the field `FIELD-data`, or else of the file that `FIELD` names.
pub fn read(
    field: &str,
    data: Option<&str>,
    path: Option<&str>,
) -> anyhow::Result<Option<Vec<u8>>> {
    match (data, path) {
        (Some(data), _) => (STANDARD.decode(data.replace(['\r', '\n'], "")).ok())
            .with_context(|| format!("{field}-data is not base64")),
        // The path is left out, since someone who confuses the two fields has put a key there.
        (None, Some(path)) => {
            fs::read(path).with_context(|| format!("cannot read the {field} file"))
        }
        (None, None) => return Ok(None),
    }
    .map(Some)
}
