//! The tagged parts of a format 2 body, and the rules for those that a reader does not know.

use crate::error::{Error, Result};
use crate::model::format::{damaged, newer};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use std::collections::BTreeMap;

/// A body is these, one after another, up to its end.
#[derive(Serialize, Deserialize)]
struct TaggedPart<'a> {
    tag: &'a str,
    /// Whether a reader that does not know the tag must refuse the file.
    is_required: bool,
    /// A value in postcard's encoding. Its length is stored, so a reader can skip it.
    #[serde(serialize_with = "serialize_bytes")]
    content: &'a [u8],
}

/// Copies the bytes in one piece. By default serde would write them one at a time.
fn serialize_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(value).expect("writing to a vector cannot fail")
}

/// Appends parts to a file's bytes.
pub struct PartWriter<'a> {
    bytes: &'a mut Vec<u8>,
}

impl<'a> PartWriter<'a> {
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes }
    }

    /// Writes a part without which predictions would be wrong.
    pub fn required(&mut self, tag: &str, value: &impl Serialize) {
        self.write(tag, true, value);
    }

    /// Writes a part that a reader may skip.
    pub fn optional(&mut self, tag: &str, value: &impl Serialize) {
        self.write(tag, false, value);
    }

    fn write(&mut self, tag: &str, is_required: bool, value: &impl Serialize) {
        let content = encode(value);
        let part = TaggedPart { tag, is_required, content: &content };
        self.bytes.append(&mut encode(&part));
    }
}

/// The parts of a body that have not been taken yet.
pub struct PartReader<'a> {
    parts: BTreeMap<&'a str, TaggedPart<'a>>,
}

impl<'a> PartReader<'a> {
    /// Splits a body into its parts, without decoding them.
    pub fn new(mut body: &'a [u8]) -> Result<Self> {
        let mut parts = BTreeMap::new();
        while !body.is_empty() {
            let (part, rest) = postcard::take_from_bytes::<TaggedPart>(body).map_err(damaged)?;
            if let Some(twin) = parts.insert(part.tag, part) {
                return Err(damaged(format_args!("it has the part {:?} twice", twin.tag)));
            }
            body = rest;
        }
        Ok(Self { parts })
    }

    /// Decodes a part that every file has.
    pub fn take<T: DeserializeOwned>(&mut self, tag: &str) -> Result<T> {
        match self.parts.remove(tag) {
            Some(part) => part.decode()?.ok_or_else(|| unknown_variant(tag)),
            None => Err(damaged(format_args!("it lacks the part {tag:?}"))),
        }
    }

    /// Decodes a part that a file may lack. An optional part with an unknown variant is skipped.
    pub fn take_or_default<T: DeserializeOwned + Default>(&mut self, tag: &str) -> Result<T> {
        let Some(part) = self.parts.remove(tag) else { return Ok(T::default()) };
        match part.decode()? {
            Some(value) => Ok(value),
            None if part.is_required => Err(unknown_variant(tag)),
            None => Ok(T::default()),
        }
    }

    /// Refuses the file if a required part was not taken. Optional ones are skipped.
    pub fn finish(self) -> Result<()> {
        match self.parts.values().find(|part| part.is_required) {
            Some(part) => Err(newer(format_args!("it needs the unknown part {:?}", part.tag))),
            None => Ok(()),
        }
    }
}

impl TaggedPart<'_> {
    /// The content, or `None` if it holds a variant that this release does not know.
    fn decode<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let tag = self.tag;
        match postcard::take_from_bytes(self.content) {
            Ok((value, [])) => Ok(Some(value)),
            Ok(_) => Err(damaged(format_args!("bytes follow the end of its part {tag:?}"))),
            // Postcard has errors of its own for malformed bytes. The only one that serde's derived
            // code adds is for a variant past the end of an enum, and the checksum rules out chance.
            Err(postcard::DeserializerError::Custom(_)) => Ok(None),
            Err(error) => Err(damaged(format_args!("its part {tag:?} is unreadable: {error}"))),
        }
    }
}

fn unknown_variant(tag: &str) -> Error {
    newer(format_args!("its part {tag:?} holds an unknown variant"))
}
