//! The byte format of files and pickles: a signature, a version, a postcard body and a CRC-32.
//!
//! The body follows the order of the fields and variants of [`Ensemble`]. New variants may be
//! appended; any other change to those types needs a new version and a migration here.

use super::Ensemble;
use crate::error::{Result, ensure, invalid};
use std::io::{self, Write};
use std::path::Path;

const SIGNATURE: &[u8; 8] = b"\x89RBOOST\n";
const VERSION: u32 = 1;

impl Ensemble {
    /// The model as bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let header = [&SIGNATURE[..], &VERSION.to_le_bytes()].concat();
        let mut bytes = postcard::to_extend(self, header).expect("a vector has room for anything");
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let not_a_model = || invalid!("this is not an rboost model, or it is cut short");
        let (covered, checksum) = bytes.split_last_chunk().ok_or_else(not_a_model)?;
        let (version, body) = covered
            .strip_prefix(SIGNATURE)
            .and_then(<[u8]>::split_first_chunk)
            .ok_or_else(not_a_model)?;
        let version = u32::from_le_bytes(*version);
        ensure!(
            version == VERSION,
            "the model has format version {version}, and this rboost reads version {VERSION}: it is newer or damaged"
        );
        ensure!(
            crc32fast::hash(covered) == u32::from_le_bytes(*checksum),
            "the model is damaged or cut short: its checksum is wrong"
        );
        let (ensemble, rest) = postcard::take_from_bytes(body)
            .map_err(|error| invalid!("the model is damaged: {error}"))?;
        ensure!(rest.is_empty(), "the model is damaged: bytes follow its end");
        Ok(ensemble)
    }

    /// Writes the model to a file. Whatever goes wrong, an earlier file there stays whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        Ok(self.write(path).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot save to {}: {error}", path.display()))
        })?)
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        // Resolving links replaces the file that one points at, and not the link.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let create = |path: &Path| std::fs::File::create_new(path);
        let mut file = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create)?;
        if let Ok(earlier) = path.metadata() {
            file.as_file().set_permissions(earlier.permissions())?;
        }
        file.write_all(&self.to_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&path).map_err(|failure| failure.error)?;
        Ok(())
    }
}
