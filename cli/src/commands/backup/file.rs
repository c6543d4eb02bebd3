//! The backup file.
//!
//! A plaintext file is the line `pennant-backup 1`, then one zstd frame with a checksum. The frame
//! holds JSON, one value a line: a header, and then the objects. An encrypted file is the line
//! `pennant-backup 2`, a line with the CA's fingerprint, and then a plaintext file encrypted by
//! age.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

use age::Encryptor;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    keys::DecryptionKeys,
    snapshot::{Header, Snapshot},
};

const MAGIC: &str = "pennant-backup ";
const CLEAR: u32 = 1;
const ENCRYPTED: u32 = 2;
/// The limit on a backup's size before compression.
const TOTAL_BYTES: u64 = 4 << 30;
/// Room for the largest object that etcd takes, even if JSON escapes all of it.
const LINE_BYTES: u64 = 16 << 20;
const OBJECTS: usize = 2_000_000;

/// Enforces the same size limits on writing and reading, so that every backup can be read.
#[derive(Default)]
struct SizeCounter {
    lines: usize,
    bytes: u64,
}

impl SizeCounter {
    fn add(&mut self, line: &[u8]) -> Result<()> {
        (self.lines, self.bytes) = (self.lines + 1, self.bytes + line.len() as u64);
        ensure!(
            line.len() as u64 <= LINE_BYTES,
            "line {} is longer than {} MiB",
            self.lines,
            LINE_BYTES >> 20
        );
        ensure!(
            self.bytes <= TOTAL_BYTES && self.lines <= OBJECTS + 1,
            "a backup holds at most {} GiB and {OBJECTS} objects",
            TOTAL_BYTES >> 30
        );
        Ok(())
    }
}

struct Lines<R: BufRead> {
    source: BufReader<zstd::Decoder<'static, R>>,
    counter: SizeCounter,
}

impl<R: BufRead> Lines<R> {
    /// Reads the header. The caller must have read the preamble from `source`.
    fn open(source: R) -> Result<(Header, Self)> {
        let mut lines = Self {
            source: BufReader::new(zstd::Decoder::with_buffer(source)?),
            counter: SizeCounter::default(),
        };
        Ok((lines.next()?.context("it is cut short")?, lines))
    }

    fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let mut line = Vec::new();
        let read = (self.source.by_ref().take(LINE_BYTES + 1)).read_until(b'\n', &mut line);
        match read {
            Ok(0) => return Ok(None),
            Ok(_) => self.counter.add(&line)?,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!("it is cut short"),
            Err(error) => bail!("it is damaged: {error}"),
        }
        // serde's own message can quote a Secret's value.
        serde_json::from_slice(&line).map(Some).map_err(|error| {
            let (line, column) = (self.counter.lines, error.column());
            anyhow!("it is damaged: cannot read line {line} at column {column}")
        })
    }
}

/// The plain text at the start of a file, which names its format.
enum Preamble {
    Clear,
    /// The CA's fingerprint is no secret, and a later backup must compare it without the key.
    Encrypted {
        ca: String,
    },
}

impl Preamble {
    fn read(source: &mut impl BufRead) -> Result<Self> {
        let mut next_line = || {
            let mut line = Vec::new();
            source.by_ref().take(128).read_until(b'\n', &mut line)?;
            io::Result::Ok(String::from_utf8_lossy(&line).into_owned())
        };
        let first = next_line()?;
        match first
            .strip_prefix(MAGIC)
            .and_then(|rest| rest.strip_suffix('\n')?.parse().ok())
        {
            Some(CLEAR) => Ok(Self::Clear),
            Some(ENCRYPTED) => Ok(Self::Encrypted {
                ca: next_line()?.trim().to_owned(),
            }),
            Some(newer) if newer > ENCRYPTED => {
                bail!(
                    "its format is version {newer}, and this pennant reads up to {ENCRYPTED}; use a newer one"
                )
            }
            _ if first.is_empty() => bail!("it is empty"),
            _ => bail!("it is not a Pennant backup"),
        }
    }
}

fn decode(mut source: impl BufRead, keys: DecryptionKeys<'_>) -> Result<Snapshot> {
    if let Preamble::Clear = Preamble::read(&mut source)? {
        return decode_frame(source);
    }
    let mut inner = BufReader::new(keys.decrypt(source)?);
    match Preamble::read(&mut inner) {
        Ok(Preamble::Clear) => decode_frame(inner),
        _ => bail!("it is damaged or cut short"),
    }
}

fn decode_frame(source: impl BufRead) -> Result<Snapshot> {
    let (header, mut lines) = Lines::open(source)?;
    let objects = std::iter::from_fn(|| lines.next().transpose()).collect::<Result<_, _>>()?;
    Snapshot::new(header, objects).context("it is damaged")
}

fn line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    // A raw spec may have line breaks. JSON has them only between tokens, so they can go.
    line.retain(|byte| *byte != b'\n');
    line.push(b'\n');
    Ok(line)
}

fn encode(snapshot: &Snapshot, mut sink: impl Write) -> Result<()> {
    writeln!(sink, "{MAGIC}{CLEAR}")?;
    let (mut encoder, mut counter) = (zstd::Encoder::new(sink, 3)?, SizeCounter::default());
    encoder.include_checksum(true)?;
    for line in [line(&snapshot.header)]
        .into_iter()
        .chain(snapshot.objects().iter().map(line))
    {
        let line = line?;
        counter.add(&line)?;
        encoder.write_all(&line)?;
    }
    encoder.finish()?;
    Ok(())
}

fn encrypt(snapshot: &Snapshot, encryptor: Encryptor, mut sink: impl Write) -> Result<()> {
    writeln!(sink, "{MAGIC}{ENCRYPTED}\n{}", snapshot.header.ca)?;
    let mut writer = encryptor.wrap_output(sink)?;
    encode(snapshot, &mut writer)?;
    writer.finish()?;
    Ok(())
}

/// Returns the fingerprint of the CA of the hub that was backed up.
fn read_ca(mut source: impl BufRead) -> Result<String> {
    match Preamble::read(&mut source)? {
        Preamble::Clear => Ok(Lines::open(source)?.0.ca),
        Preamble::Encrypted { ca } => Ok(ca),
    }
}

/// Reads and checks the whole file, which may be a pipe.
pub fn read(path: &Path, keys: DecryptionKeys<'_>) -> Result<Snapshot> {
    decode(BufReader::new(File::open(path)?), keys)
}

/// A path that a backup may be written to.
pub struct Destination {
    path: PathBuf,
    /// The CA fingerprint of the backup that is already at the path.
    ca: Option<String>,
}

impl Destination {
    pub fn open(path: &Path) -> Result<Self> {
        // Follow a symlink. Otherwise it would be replaced, and its target would go stale.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let ca = match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error.into()),
            Ok(found) if !found.is_file() => bail!("it is not a regular file"),
            Ok(found) if found.len() == 0 => None,
            Ok(_) => match read_ca(BufReader::new(File::open(&path)?)) {
                Ok(ca) => Some(ca),
                Err(error) => bail!("it exists, and {error}; choose another name, or delete it"),
            },
        };
        Ok(Self { path, ca })
    }

    /// Writes atomically: the path holds either the older backup or the whole new one.
    pub fn write(self, snapshot: &Snapshot, encryptor: Option<Encryptor>) -> Result<()> {
        // A scheduled backup of a freshly reinstalled hub must not replace the good backup.
        ensure!(
            self.ca.is_none_or(|ca| ca == snapshot.header.ca),
            "it holds the backup of a hub with another CA; choose another name, or delete it"
        );
        let folder = self.path.parent().context("it names no file")?;
        // The temporary file has mode 0600, and is deleted on drop.
        let mut file = tempfile::Builder::new()
            .prefix(".pennant-backup-")
            .tempfile_in(folder)?;
        match encryptor {
            Some(encryptor) => encrypt(snapshot, encryptor, &mut file)?,
            None => encode(snapshot, &mut file)?,
        }
        file.as_file().sync_all()?;
        file.persist(&self.path).map_err(|refusal| refusal.error)?;
        // Not every file system can sync a folder, and the backup is already complete.
        drop(File::open(folder).and_then(|folder| folder.sync_all()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use serde_json::value::RawValue;

    use super::*;
    use crate::commands::backup::{keys, snapshot::ObjectKind};

    /// Every release must be able to open this backup. Its CA has no private key.
    const VERSION_1: &[u8] = include_bytes!("../../../../tests/fixtures/version-1.backup");

    fn decode(bytes: &[u8]) -> Result<Snapshot> {
        super::decode(bytes, DecryptionKeys::default())
    }

    fn encoded(snapshot: &Snapshot) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(snapshot, &mut bytes).unwrap();
        bytes
    }

    fn problem(bytes: &[u8]) -> String {
        format!("{:#}", decode(bytes).err().unwrap())
    }

    fn with_spec(spec: String) -> Snapshot {
        let old = decode(VERSION_1).unwrap();
        let mut objects = old.objects().to_vec();
        let addon = objects.iter_mut().find(|it| it.kind == ObjectKind::Addon);
        addon.unwrap().spec = Some(RawValue::from_string(spec).unwrap());
        Snapshot::new(old.header, objects).unwrap()
    }

    #[test]
    fn version_1_opens() {
        let snapshot = decode(VERSION_1).unwrap();
        assert_eq!(
            snapshot.summary(),
            "2 clusters, 2 Addons, 6 works and 25 Secrets"
        );
    }

    #[test]
    fn a_spec_comes_back_whole_however_deep() {
        let deep = format!("{}18446744073709551616{}", "[".repeat(500), "]".repeat(500));
        let snapshot = decode(&encoded(&with_spec(format!("{{\n\"a\\n\":{deep}}}")))[..]).unwrap();
        let spec = snapshot.of(ObjectKind::Addon).next().unwrap().spec.as_ref();
        assert_eq!(spec.unwrap().get(), format!("{{\"a\\n\":{deep}}}"));
    }

    #[test]
    fn no_cut_and_no_flipped_bit_goes_unnoticed() {
        let whole = encoded(&decode(VERSION_1).unwrap());
        for end in MAGIC.len() + 2..whole.len() {
            assert_eq!(problem(&whole[..end]), "it is cut short", "{end}");
        }
        for at in (0..whole.len()).step_by(7) {
            let mut damaged = whole.clone();
            damaged[at] ^= 1 << (at % 8);
            // A zstd frame has a few bits that do not affect its content.
            if let Ok(read) = decode(&damaged[..]) {
                assert!(encoded(&read) == whole, "{at}");
            }
        }
        assert!(problem(&[&whole[..], b"trailing"].concat()).starts_with("it is damaged"));
    }

    #[test]
    fn an_encrypted_backup_opens_only_whole_and_with_one_of_its_keys() {
        let folder = tempfile::tempdir().unwrap();
        let pairs = [(); 3].map(|()| age::pq::Identity::generate());
        let public = pairs.each_ref().map(|it| it.to_public().to_string());
        let (snapshot, mut bytes) = (decode(VERSION_1).unwrap(), Vec::new());
        encrypt(
            &snapshot,
            keys::to_recipients(&public[..2]).unwrap(),
            &mut bytes,
        )
        .unwrap();
        assert_eq!(read_ca(&bytes[..]).unwrap(), snapshot.header.ca);
        assert!(problem(&bytes).contains("--identity"));

        let open = |bytes: &[u8], n: usize| {
            let (file, key) = (folder.path().join("key"), pairs[n].to_string());
            let key = age::secrecy::ExposeSecret::expose_secret(&key);
            fs::write(&file, format!("\u{feff}# saved on Windows\r\n{key}\r\n")).unwrap();
            let keys = DecryptionKeys {
                identity: Some(&file),
                ..DecryptionKeys::default()
            };
            super::decode(bytes, keys).map(|it| encoded(&it))
        };
        assert_eq!(open(&bytes, 1).unwrap(), encoded(&snapshot));
        assert!(
            open(&bytes, 2)
                .unwrap_err()
                .to_string()
                .contains("none of the keys")
        );
        for end in (MAGIC.len() + 2..bytes.len()).step_by(211) {
            assert!(open(&bytes[..end], 0).is_err(), "{end}");
        }
    }

    #[test]
    fn a_file_that_is_not_a_backup_gets_a_specific_error() {
        assert_eq!(problem(b""), "it is empty");
        assert_eq!(problem(b"apiVersion: v1\n"), "it is not a Pennant backup");
        assert!(problem(b"pennant-backup 3\nanything").contains("version 3"));
        let holding = |text: &[u8]| {
            let frame = zstd::bulk::compress(text, 1).unwrap();
            problem(&[b"pennant-backup 1\n", &frame[..]].concat())
        };
        assert_eq!(
            holding(&vec![b' '; 17 << 20]),
            "line 1 is longer than 16 MiB"
        );
        assert_eq!(
            holding(b"\"hunter2\"\n"),
            "it is damaged: cannot read line 1 at column 9"
        );
    }

    #[test]
    fn a_backup_replaces_only_an_older_one_of_its_hub_and_only_when_it_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let (path, link) = (folder.path().join("hub"), folder.path().join("latest"));
        let write = |path, snapshot| Destination::open(path)?.write(&snapshot, None);
        fs::write(&path, "notes").unwrap();
        assert!(write(&path, with_spec("{}".into())).is_err());

        fs::write(&path, VERSION_1).unwrap();
        let mut foreign = decode(VERSION_1).unwrap();
        foreign.header.ca = "another".into();
        assert!(write(&path, foreign).is_err());
        assert!(write(&path, with_spec(format!("{:?}", " ".repeat(17 << 20)))).is_err());
        assert_eq!(fs::read(&path).unwrap(), VERSION_1);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

        symlink(&path, &link).unwrap();
        write(&link, with_spec("{}".into())).unwrap();
        assert_eq!(fs::read(&path).unwrap(), encoded(&with_spec("{}".into())));
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(Destination::open(folder.path()).is_err());
    }
}
