//! The bytes of model files and pickles, which `docs/format.md` describes.
//!
//! Every version has the same frame: a signature, a version, a body and a CRC-32. Each version's
//! body has stored types of its own, so the types in memory can change without changing any file.

#[cfg(test)]
mod tests;
mod v1;
mod v2;

use super::Ensemble;
use crate::error::{Error, Result, ensure, invalid};
use crate::memory;
use std::fmt::Display;

/// As in PNG, the first and last byte reveal a file that was transferred as text.
const SIGNATURE: &[u8; 8] = b"\x89RBOOST\n";
/// The version that is written.
const VERSION: u32 = 2;
/// Decoding takes about this much memory for each byte of a file, whose integers are packed.
const DECODED_BYTES_PER_BYTE: usize = 3;
/// Encoding holds the model's stored form, the bytes of one part and the file. Together they take
/// about this many times the model's own memory.
const COPIES_TO_ENCODE: usize = 2;

/// The error for a file that no rboost can have written.
pub(super) fn damaged(reason: impl Display) -> Error {
    invalid!("the model is damaged: {reason}")
}

/// The error for a sound file that needs something which this release lacks.
fn newer(reason: impl Display) -> Error {
    invalid!("the model is from a newer rboost: {reason}; upgrade rboost to read it")
}

impl Ensemble {
    /// The model as bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = SIGNATURE.to_vec();
        bytes.extend(VERSION.to_le_bytes());
        v2::write(self, &mut bytes);
        let checksum = crc32fast::hash(&bytes);
        bytes.extend(checksum.to_le_bytes());
        bytes
    }

    /// Like [`Ensemble::to_bytes`], but a lack of memory is an error.
    pub fn try_to_bytes(&self) -> Result<Vec<u8>> {
        memory::check(COPIES_TO_ENCODE * self.n_bytes())?;
        Ok(self.to_bytes())
    }

    /// Decodes a file of any version. The result must pass [`Ensemble::check`] before it is used.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let not_a_model = || invalid!("this is not an rboost model, or it is cut short");
        let (covered, checksum) = bytes.split_last_chunk().ok_or_else(not_a_model)?;
        let after_signature = covered.strip_prefix(SIGNATURE).ok_or_else(not_a_model)?;
        let (version, body) = after_signature.split_first_chunk().ok_or_else(not_a_model)?;
        // The checksum comes first, so that a damaged version is not taken for a later one.
        ensure!(
            crc32fast::hash(covered) == u32::from_le_bytes(*checksum),
            "the model is damaged or cut short: its checksum is wrong"
        );
        memory::check(DECODED_BYTES_PER_BYTE * body.len())?;
        match u32::from_le_bytes(*version) {
            0 => Err(damaged("its format version is 0")),
            1 => v1::read(body),
            2 => v2::read(body),
            later => Err(newer(format_args!(
                "it has format version {later}, and this one reads up to version {VERSION}"
            ))),
        }
    }
}

/// Converts each item. For items of the same size, this reuses the vector's memory.
fn convert_all<A, B: From<A>>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(B::from).collect()
}
