//! The byte format of datasets, splits, word vectors and predictions: a tag with a version, then
//! postcard.

use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Debug, Clone, thiserror::Error)]
#[error("damaged {tag}: {cause}")]
pub struct BadBlob {
    tag: &'static str,
    cause: String,
}

/// A value that is stored and sent under the hash of its bytes.
///
/// Postcard does not name fields, so any change to an implementor's fields needs a new tag.
pub trait Blob: Serialize + DeserializeOwned {
    const TAG: &'static str;

    /// Names the first broken invariant, so that code which holds the value can trust it.
    fn check(&self) -> Result<(), &'static str> {
        Ok(())
    }

    /// Reads a blob that has the tag of an earlier release, or gives `None` if it has no such tag.
    fn decode_earlier(_bytes: &[u8]) -> Option<postcard::Result<Self>> {
        None
    }

    fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, Self::TAG.as_bytes().to_vec())
            .expect("writing to memory cannot fail")
    }

    fn decode(bytes: &[u8]) -> Result<Self, BadBlob> {
        let bad = |cause: &str| BadBlob {
            tag: Self::TAG,
            cause: cause.to_owned(),
        };
        let decoded = bytes
            .strip_prefix(Self::TAG.as_bytes())
            .map(postcard::from_bytes);
        let decoded = decoded.or_else(|| Self::decode_earlier(bytes));
        let value: Self = decoded
            .ok_or_else(|| bad("it is of another kind or version"))?
            .map_err(|error| bad(&error.to_string()))?;
        value.check().map_err(bad)?;
        Ok(value)
    }
}
