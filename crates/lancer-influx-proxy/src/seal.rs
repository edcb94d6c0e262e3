//! Encrypting the records that hold a password, so that the spool never has one in the clear.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};

pub(crate) struct Key {
    key: LessSafeKey,
    path: PathBuf,
}

fn random<const BYTES: usize>() -> io::Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    SystemRandom::new()
        .fill(&mut bytes)
        .map(|()| bytes)
        .map_err(|_| io::Error::other("cannot get random bytes from the system"))
}

impl Key {
    /// Derives the key from a file's bytes. A missing file is created with random bytes.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        if !path.exists() {
            let draft = path.with_extension("tmp");
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(&random::<32>()?).and_then(|()| file.sync_all())?;
            fs::rename(draft, path)?;
            std::path::absolute(path)?.parent().map_or(Ok(()), lancer_tasks::sync_dir)?;
        }
        let derived = blake3::derive_key("lancer influx proxy spool, version 2", &fs::read(path)?);
        let key = UnboundKey::new(&CHACHA20_POLY1305, &derived).expect("the key has the cipher's length");
        Ok(Self { key: LessSafeKey::new(key), path: path.to_owned() })
    }

    /// A random nonce, and then the encrypted bytes with their tag.
    pub(crate) fn seal(&self, mut bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let nonce = random::<NONCE_LEN>()?;
        let sealed =
            self.key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes);
        sealed
            .map(|()| [&nonce[..], &bytes].concat())
            .map_err(|_| io::Error::other("a record is too large to encrypt"))
    }

    pub(crate) fn unseal(&self, sealed: &[u8]) -> io::Result<Vec<u8>> {
        let unseal = || {
            let (nonce, rest) = sealed.split_first_chunk()?;
            let mut bytes = rest.to_vec();
            let len = self
                .key
                .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut bytes)
                .ok()?
                .len();
            bytes.truncate(len);
            Some(bytes)
        };
        unseal().ok_or_else(|| {
            io::Error::other(format!(
                "the spool was encrypted with another key than the one in {}; restore the original key",
                self.path.display()
            ))
        })
    }
}
