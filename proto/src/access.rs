//! The access file: all that it takes to reach a coordinator in one role.

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The name in a coordinator's certificate. Clients check it whatever address they dial, so
/// port-forwards work.
pub const SERVER_NAME: &str = "tenfold-coordinator";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Access {
    /// `host:port`
    pub address: String,
    pub token: Token,
    /// In place of [`SERVER_NAME`], for an operator's own certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_name: Option<String>,
    /// PEM: the coordinator's certificate, or the authority that signed it.
    pub certificate: String,
}

/// A secret. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Token(String);

impl Token {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Token {
    type Error = &'static str;

    fn try_from(token: String) -> Result<Self, Self::Error> {
        let valid = token.len() >= 16 && token.bytes().all(|byte| byte.is_ascii_graphic());
        if valid {
            Ok(Self(token))
        } else {
            Err("a token must be 16 or more ASCII characters with no spaces")
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(…)")
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("cannot read the access file {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0} is not an access file: {1}")]
    Malformed(PathBuf, String),
}

impl AccessError {
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Unreadable(_, error) if error.kind() == io::ErrorKind::NotFound)
    }
}

impl Access {
    pub fn read(path: &Path) -> Result<Self, AccessError> {
        let bytes =
            std::fs::read(path).map_err(|error| AccessError::Unreadable(path.into(), error))?;
        let malformed = |cause: String| AccessError::Malformed(path.into(), cause);
        // A byte order mark, as Windows editors write, overrides UTF-8.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        // Only the parser's message: its excerpt of the file could show the token.
        toml::from_str(&text).map_err(|error| malformed(error.message().to_owned()))
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        write_secret(path, &toml::to_string(self).map_err(io::Error::other)?)
    }
}

/// Replaces `path` in one step with a file that only its owner can read.
pub fn write_secret(path: &Path, content: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(content.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
