//! The keys and passphrases that encrypt and decrypt a backup, with age.

use std::{
    io::{self, BufRead, IsTerminal, Read},
    iter,
    path::Path,
};

use age::{
    DecryptError, Decryptor, Encryptor, IdentityFile, Recipient, scrypt, secrecy::SecretString,
};
use anyhow::{Context, Result, anyhow, bail, ensure};

use super::BackupArgs;
use crate::input;

/// The scrypt cost that the `age` program uses. It takes about a second and 256 MiB.
const WORK_FACTOR: u8 = 18;
/// The highest cost that a file may ask for. age's own limit depends on the reading machine.
const MAX_WORK_FACTOR: u8 = 20;

/// Returns `None` for `--plaintext`.
pub fn encryptor(args: &BackupArgs) -> Result<Option<Encryptor>> {
    let passphrase = match &args.passphrase_file {
        Some(file) => read_passphrase(file)?,
        None if args.passphrase => ask_twice()?,
        None if args.plaintext => return Ok(None),
        None => return to_recipients(&args.recipient).map(Some),
    };
    ensure!(!passphrase.is_empty(), "the passphrase is empty");
    let mut recipient = scrypt::Recipient::new(passphrase.into());
    recipient.set_work_factor(WORK_FACTOR);
    Ok(Some(Encryptor::with_recipients(iter::once(
        &recipient as _,
    ))?))
}

pub fn to_recipients(keys: &[String]) -> Result<Encryptor> {
    ensure!(
        !keys.is_empty(),
        "a backup holds the CA's key and every Secret; encrypt it with --recipient, --passphrase or \
         --passphrase-file, or pass --plaintext"
    );
    // The error quotes no input, since the user may have passed the secret key by mistake.
    let recipients = (keys
        .iter()
        .map(|key| recipient(key.trim()))
        .collect::<Option<Vec<_>>>())
    .context(
        "--recipient takes a public key that starts with age1, as `age-keygen -y` prints it",
    )?;
    Ok(Encryptor::with_recipients(
        recipients.iter().map(|it| &**it),
    )?)
}

#[expect(deprecated, reason = "age-keygen makes X25519 keys by default")]
fn recipient(key: &str) -> Option<Box<dyn Recipient>> {
    match key.parse::<age::pq::Recipient>() {
        Ok(hybrid) => Some(Box::new(hybrid)),
        Err(_) => Some(Box::new(key.parse::<age::x25519::Recipient>().ok()?)),
    }
}

/// The files that a restore may decrypt a backup with.
#[derive(Clone, Copy, Default)]
pub struct DecryptionKeys<'a> {
    pub identity: Option<&'a Path>,
    pub passphrase_file: Option<&'a Path>,
}

impl DecryptionKeys<'_> {
    pub fn decrypt(self, source: impl BufRead) -> Result<impl Read> {
        let explain = |error| match error {
            DecryptError::NoMatchingKeys => {
                anyhow!("it is encrypted to none of the keys in --identity")
            }
            DecryptError::DecryptionFailed => anyhow!("the passphrase is wrong"),
            DecryptError::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                anyhow!("it is cut short")
            }
            other => anyhow!("it is damaged: {other}"),
        };
        let decryptor = Decryptor::new_buffered(source).map_err(explain)?;
        let opened = if decryptor.is_scrypt() {
            let mut identity = scrypt::Identity::new(self.passphrase()?);
            identity.set_max_work_factor(MAX_WORK_FACTOR);
            decryptor.decrypt(iter::once(&identity as _))
        } else {
            let file = (self.identity).context(
                "it is encrypted to age keys; name a file with one of them in --identity",
            )?;
            let identities = IdentityFile::from_buffer(input::read_text(file)?.as_bytes())
                .with_context(|| format!("{} is not a file from age-keygen", file.display()))?
                .into_identities()?;
            decryptor.decrypt(identities.iter().map(|it| &**it as _))
        };
        opened.map_err(explain)
    }

    fn passphrase(self) -> Result<SecretString> {
        Ok(match self.passphrase_file {
            Some(file) => read_passphrase(file)?.into(),
            None => ask("Passphrase: ")
                .context("it is encrypted with a passphrase")?
                .into(),
        })
    }
}

/// Drops the trailing line break that an editor adds.
fn read_passphrase(file: &Path) -> Result<String> {
    Ok(input::read_text(file)?
        .trim_end_matches(['\r', '\n'])
        .to_owned())
}

fn ask(prompt: &str) -> Result<String> {
    if !io::stderr().is_terminal() {
        bail!("there is no terminal to ask at; pass --passphrase-file");
    }
    Ok(rpassword::prompt_password(prompt)?)
}

fn ask_twice() -> Result<String> {
    let passphrase = ask("Passphrase: ")?;
    ensure!(ask("Again: ")? == passphrase, "the passphrases differ");
    Ok(passphrase)
}
