//! Turns an artifact's layers into files.

use std::io::{self, Read};

use flate2::read::MultiGzDecoder;
use pennant_api::Problem;
use tar::EntryType;

use super::manifest::{Descriptor, HELM_CHART, Manifest};
use crate::{Checkout, checkout::Writer, step::invalid};

/// This limits all the layers together, which are held in memory.
pub const MAX_BYTES: usize = 64 << 20;
const MAX_LAYERS: usize = 1_000;
/// This limits what all the archives unpack to, with their headers.
const UNPACKED_BYTES: u64 = 256 << 20;

const HELM_PROVENANCE: &str = "application/vnd.cncf.helm.chart.provenance.v1.prov";
const TITLE: &str = "org.opencontainers.image.title";
const ORAS_FOLDER: &str = "io.deis.oras.content.unpack";

#[derive(Debug, PartialEq)]
pub enum Form {
    File(String),
    /// The layer is a tar.gz, whose paths start at the top of the checkout.
    Archive,
}

/// Returns the layers to fetch, and what each is.
pub fn plan(manifest: &Manifest) -> Result<Vec<(&Descriptor, Form)>, Problem> {
    let layers = manifest.layers();
    if layers.is_empty() {
        return Err(invalid(
            "the artifact has no layers, or is an index of several; push files with oras, flux or helm",
        ));
    }
    let bytes = layers
        .iter()
        .map(|it| it.size)
        .fold(0, usize::saturating_add);
    if layers.len() > MAX_LAYERS || bytes > MAX_BYTES {
        let size = MAX_BYTES >> 20;
        return Err(invalid(format!(
            "the artifact has more than {MAX_LAYERS} layers or {size} MiB; push a smaller one"
        )));
    }
    let wanted = layers.iter().filter(|it| it.media_type != HELM_PROVENANCE);
    wanted.map(|layer| Ok((layer, form(layer)?))).collect()
}

fn form(layer: &Descriptor) -> Result<Form, Problem> {
    let kind = layer.media_type.as_str();
    if kind == HELM_CHART {
        return Ok(Form::File("chart.tgz".to_owned()));
    }
    let is_archive = kind.ends_with("tar+gzip") || kind.ends_with("tar.gzip");
    if is_archive || layer.annotation(ORAS_FOLDER) == Some("true") {
        return Ok(Form::Archive);
    }
    let title = layer.annotation(TITLE).ok_or_else(|| {
        invalid(format!("the artifact has a layer that is neither a named file nor a tar.gz; push files with oras, flux or helm. Its type is {kind:?}"))
    })?;
    Ok(Form::File(title.to_owned()))
}

/// This blocks.
pub fn unpack(layers: Vec<(Form, Vec<u8>)>) -> Result<Checkout, Problem> {
    let (mut writer, mut room) = (Writer::create()?, UNPACKED_BYTES);
    for (form, bytes) in layers {
        if let Form::File(path) = form {
            writer.add_file(path, bytes.as_slice())?;
            continue;
        }
        let mut archive = tar::Archive::new(MultiGzDecoder::new(bytes.as_slice()).take(room));
        let outcome = add_entries(&mut writer, &mut archive);
        room = archive.into_inner().limit();
        if room == 0 {
            let size = UNPACKED_BYTES >> 20;
            return Err(invalid(format!(
                "the artifact unpacks to more than {size} MiB; push a smaller one"
            )));
        }
        outcome?;
    }
    writer.finish()
}

fn add_entries(writer: &mut Writer, archive: &mut tar::Archive<impl Read>) -> Result<(), Problem> {
    // The library's errors can quote the layer, which may hold a Secret.
    let broken = |_: io::Error| {
        invalid("the artifact has a layer that is not a valid tar.gz; push it again")
    };
    for entry in archive.entries().map_err(broken)? {
        let entry = entry.map_err(broken)?;
        let path = entry.path().map_err(broken)?.into_owned();
        match entry.header().entry_type() {
            EntryType::Regular => writer.add_file(path, entry)?,
            EntryType::Directory => writer.add_folder(path)?,
            EntryType::Symlink => {
                writer.add_link(path, entry.link_name().map_err(broken)?.unwrap_or_default())?;
            }
            EntryType::XGlobalHeader => {}
            _ => writer.add_left_out(path, "a hard link or a special file")?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn planned(layers: Value) -> Result<Vec<Form>, String> {
        let manifest = serde_json::from_value(json!({"layers": layers})).unwrap();
        let plan = plan(&manifest).map_err(|problem| problem.message)?;
        Ok(plan.into_iter().map(|(_, form)| form).collect())
    }

    fn layer(kind: &str, size: usize) -> Value {
        json!({"mediaType": kind, "digest": "", "size": size})
    }

    #[test]
    fn limits_and_unknown_layers_are_met_before_any_download() {
        let chart = json!([layer(HELM_PROVENANCE, 1), layer(HELM_CHART, 1)]);
        assert_eq!(planned(chart), Ok(vec![Form::File("chart.tgz".into())]));
        for (layers, message) in [
            (json!(null), "no layers"),
            (json!([layer("text/plain", 1)]), "neither"),
            (json!(vec![layer(HELM_CHART, usize::MAX); 2]), "64 MiB"),
            (json!(vec![layer(HELM_CHART, 1); 1_001]), "1000 layers"),
        ] {
            assert!(planned(layers).unwrap_err().contains(message), "{message}");
        }
    }
}
