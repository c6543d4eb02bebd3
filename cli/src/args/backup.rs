//! The flags of `backup` and `restore`.

use std::path::PathBuf;

use jiff::SignedDuration;
use pennant_api::text::duration;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("protection").args(["recipient", "passphrase", "passphrase_file", "plaintext"])))]
pub struct Backup {
    /// Where to write it; an older backup of the same hub is replaced
    pub file: PathBuf,

    /// Encrypt it to this age public key, as from age-keygen; repeat it for more
    #[arg(short, long, value_name = "KEY")]
    pub recipient: Vec<String>,

    /// Encrypt it with a passphrase, and ask for that
    #[arg(long)]
    pub passphrase: bool,

    /// Encrypt it with the passphrase in this file
    #[arg(long, value_name = "FILE")]
    pub passphrase_file: Option<PathBuf>,

    /// Write the CA's key and every Secret in the clear
    #[arg(long)]
    pub plaintext: bool,

    /// Go ahead although paused works have live edits, which are in no backup
    #[arg(long)]
    pub allow_paused: bool,
}

#[derive(clap::Args)]
pub struct Restore {
    /// A file from `pennant backup`
    #[arg(required_unless_present = "resume_unchanged")]
    pub file: Option<PathBuf>,

    /// A file of age secret keys, for a backup that is encrypted to recipients
    #[arg(short, long, value_name = "FILE", requires = "file")]
    pub identity: Option<PathBuf>,

    /// A file with the backup's passphrase [default: ask at the terminal]
    #[arg(
        long,
        value_name = "FILE",
        requires = "file",
        conflicts_with = "identity"
    )]
    pub passphrase_file: Option<PathBuf>,

    /// After a restore: resume the clusters on which that changes nothing, and list the others
    #[arg(long, conflicts_with = "file")]
    pub resume_unchanged: bool,

    /// How long --resume-unchanged waits for the agents
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "1m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}
