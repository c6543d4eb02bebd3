//! The flags that the commands for installing and removing servers share.

use clap::Args;
use jiff::SignedDuration;
use pennant_api::{instance::Instance, text::duration};

/// What the pods of both servers have.
#[derive(Args)]
pub struct PodArgs {
    /// Pennant's image, as REPOSITORY:TAG. None is published, so push your own
    #[arg(long, value_parser = image, value_name = "IMAGE")]
    pub image: Option<String>,

    /// A Secret in the server's namespace with the registry's credentials
    #[arg(long, value_name = "NAME")]
    pub image_pull_secret: Option<String>,

    /// The server's HTTPS_PROXY, as http://[USER:PASSWORD@]HOST:PORT; '' for none
    #[arg(long, value_name = "URL")]
    pub https_proxy: Option<String>,

    /// The server's NO_PROXY
    #[arg(long, value_name = "HOSTS")]
    pub no_proxy: Option<String>,
}

/// For commands whose `--context` is a managed cluster.
#[derive(Args)]
pub struct ManagedArgs {
    /// The hub's context [default: the current one]
    #[arg(long, env = "PENNANT_HUB_CONTEXT", value_name = "NAME")]
    pub hub_context: Option<String>,

    /// Which of the cluster's agents, if it has several
    #[arg(long, default_value = "default", value_name = "NAME")]
    pub instance: Instance,
}

#[derive(Args)]
pub struct RemovalArgs {
    /// Also delete the workloads, Pennant's CRDs and its Secrets
    #[arg(long)]
    pub purge: bool,

    /// Don't ask
    #[arg(short, long)]
    pub yes: bool,

    /// How long to wait for each step
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

fn image(text: &str) -> Result<String, &'static str> {
    let last = text.rsplit('/').next().unwrap_or_default();
    let tagged =
        (last.split_once(':')).is_some_and(|(name, tag)| !name.is_empty() && !tag.is_empty());
    let plain = !text.contains("://") && text.chars().all(|c| c.is_ascii_graphic());
    (tagged && plain).then(|| text.to_owned()).ok_or(
        "expected REPOSITORY:TAG or REPOSITORY@DIGEST, as in registry.example.com/pennant:0.2.0",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_needs_a_tag_or_a_digest() {
        for good in ["pennant:1", "host:5000/a/pennant:1", "pennant@sha256:ab"] {
            assert!(image(good).is_ok(), "{good}");
        }
        for bad in [
            "",
            "pennant",
            "host:5000/pennant",
            "a: b",
            "https://host/a:1",
        ] {
            assert!(image(bad).is_err(), "{bad}");
        }
    }
}
