//! The flags of `pennant deploy`.

use std::path::PathBuf;

use clap::{
    ArgGroup, Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use pennant_api::{instance::Instance, options::Tool, text::duration};

use crate::{
    flags::{label, work_name},
    output::Format,
    selector,
};

#[derive(Args)]
#[command(group(ArgGroup::new("where").args(["cluster", "selector", "all_clusters"]).required(true)))]
#[command(group(ArgGroup::new("what").args(["filename", "kustomize", "chart", "empty"]).required(true).multiple(true)))]
pub struct DeployArgs {
    /// The name of the work or the Addon
    #[arg(value_parser = work_name)]
    pub name: String,

    /// A file, a directory of .yaml, .yml and .json files, or - for standard input
    #[arg(short, long, num_args = 1.., value_name = "PATH")]
    pub filename: Vec<PathBuf>,

    /// Read the directories of -f with their subdirectories
    #[arg(short = 'R', long, requires = "filename", conflicts_with_all = ["kustomize", "chart"])]
    pub recursive: bool,

    /// A directory with a kustomization
    #[arg(short, long, value_name = "DIR", conflicts_with = "filename")]
    pub kustomize: Option<PathBuf>,

    /// A Helm chart: a folder, an archive, https://REPOSITORY/NAME or oci://REGISTRY/PATH/NAME
    #[arg(long, value_name = "REF", conflicts_with_all = ["filename", "kustomize", "empty", "cluster"])]
    pub chart: Option<String>,

    /// The version of a chart from a repository
    #[arg(long, requires = "chart", value_name = "VERSION")]
    pub version: Option<String>,

    /// A file of values for the chart; later ones win [default: the Addon's current values]
    #[arg(long, requires = "chart", value_name = "FILE")]
    pub values: Vec<PathBuf>,

    /// One value, as in image.tag=v2; it goes on top of the others
    #[arg(long, requires = "chart", value_name = "KEY=VALUE")]
    pub set: Vec<String>,

    /// As --set, and the value stays text
    #[arg(long, requires = "chart", value_name = "KEY=VALUE")]
    pub set_string: Vec<String>,

    /// As --set, with the text of a file for the value
    #[arg(long, requires = "chart", value_name = "KEY=FILE")]
    pub set_file: Vec<String>,

    /// Allow input with no objects, which removes everything that the work applied
    #[arg(long)]
    pub empty: bool,

    /// Make a work for this one cluster
    #[arg(long, value_parser = label)]
    pub cluster: Option<String>,

    /// Make an Addon for the clusters with these labels, as in 'env=prod,zone in (a,b)'
    #[arg(short = 'l', long, value_parser = selector::parse)]
    pub selector: Option<LabelSelector>,

    /// Make an Addon for every cluster
    #[arg(long)]
    pub all_clusters: bool,

    /// Namespace for objects that name none [default: the current one, else default]
    #[arg(short, long, value_parser = label)]
    pub namespace: Option<String>,

    /// The agent instance that is to run it [default: the current one, else default]
    #[arg(long, value_name = "NAME")]
    pub instance: Option<Instance>,

    /// Create it paused, so that `pennant diff` shows what would change before anything does
    #[arg(long, conflicts_with = "wait")]
    pub paused: bool,

    /// Take its objects over from this tool, so that removing the tool deletes nothing
    #[arg(long, ignore_case = true, value_name = "TOOL", value_parser = tool())]
    pub adopt: Option<Tool>,

    /// Wait until it is Ready, and fail if it stalls
    #[arg(long, conflicts_with = "dry_run")]
    pub wait: bool,

    /// How long to wait
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,

    /// Write nothing, and show the plan: which clusters would change, and how
    #[arg(long)]
    pub dry_run: bool,

    /// Print the ManifestWork or the Addon
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

fn tool() -> impl TypedValueParser<Value = Tool> {
    PossibleValuesParser::new(["helm", "ocm"]).map(|name| {
        if name.eq_ignore_ascii_case("helm") {
            Tool::Helm
        } else {
            Tool::Ocm
        }
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::commands::{Cli, Command};

    fn deploy(flags: &str) -> Result<Box<DeployArgs>, clap::Error> {
        let line = format!("pennant deploy a --all-clusters {flags}");
        match Cli::try_parse_from(line.split(' '))?.command {
            Command::Deploy(args) => Ok(args),
            _ => panic!("{line} is another command"),
        }
    }

    #[test]
    fn deploy_refuses_recursive_without_a_filename() {
        assert!(deploy("-R -f dir").unwrap().recursive);
        assert!(deploy("-R -f dir --empty").is_ok());
        for (source, cause) in [
            ("-k dir", "--recursive"),
            ("--chart dir", "--recursive"),
            ("--empty", "--filename"),
        ] {
            assert!(deploy(source).is_ok(), "{source}");
            let error = deploy(&format!("-R {source}")).err().unwrap();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn adopt_takes_a_tool_in_any_case() {
        for (name, tool) in [
            ("helm", Tool::Helm),
            ("Helm", Tool::Helm),
            ("ocm", Tool::Ocm),
            ("OCM", Tool::Ocm),
        ] {
            let args = deploy(&format!("--empty --adopt {name}")).unwrap();
            assert_eq!(args.adopt, Some(tool), "{name}");
        }
        assert!(deploy("--empty --adopt flux").is_err());
    }
}
