//! The coordinator's certificate and tokens. It makes only those that it does not find.

use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tenfold_proto::access::{Access, AccessError, SERVER_NAME, Token, write_secret};

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
const AUTHORITY: &str = "ca.crt";
pub const USER_ACCESS: &str = "user.access";
pub const WORKER_ACCESS: &str = "worker.access";

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("{0}: {1}")]
    File(PathBuf, io::Error),
    #[error(
        "{0} holds only one of {CERTIFICATE} and {KEY}; give both, or neither to have them made"
    )]
    HalfIdentity(PathBuf),
    #[error(
        "{USER_ACCESS} and {WORKER_ACCESS} hold the same token, which would let workers submit and cancel"
    )]
    SameTokens,
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error("cannot make a certificate: {0}")]
    Generate(#[from] rcgen::Error),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    User,
    Worker,
    /// May only look at the dashboard and the metrics. Its token follows from the user's.
    Viewer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Secret {
    User,
    Worker,
    Certificate,
}

/// Removes a secret from `folder`, so that a new one is made.
pub fn rotate(folder: &Path, secret: Secret) -> Result<(), CredentialsError> {
    let files: &[&str] = match secret {
        Secret::User => &[USER_ACCESS],
        Secret::Worker => &[WORKER_ACCESS],
        Secret::Certificate => &[CERTIFICATE, KEY, AUTHORITY],
    };
    let present = files
        .iter()
        .map(|name| folder.join(name))
        .filter(|path| path.exists());
    present.into_iter().try_for_each(|path| {
        std::fs::remove_file(&path).map_err(|error| CredentialsError::File(path, error))
    })
}

pub struct Credentials {
    /// PEM.
    pub certificate: String,
    pub key: String,
    trusted: String,
    server_name: Option<String>,
    user: Token,
    worker: Token,
}

fn new_token() -> Token {
    hex::encode(rand::random::<[u8; 32]>())
        .try_into()
        .expect("hex digits make a token")
}

impl Credentials {
    /// Its certificate is also for these `hosts`.
    pub fn generate(hosts: &[&str]) -> Result<Self, CredentialsError> {
        let hosts = hosts
            .iter()
            .filter(|host| host.is_ascii())
            .map(|host| host.trim_matches(['[', ']']));
        let names = indexmap::IndexSet::<_>::from_iter(
            [SERVER_NAME, "localhost", "127.0.0.1"]
                .into_iter()
                .chain(hosts),
        );
        let made = rcgen::generate_simple_self_signed(Vec::from_iter(
            names.into_iter().map(String::from),
        ))?;
        let certificate = made.cert.pem();
        let key = made.signing_key.serialize_pem();
        Ok(Self {
            trusted: certificate.clone(),
            certificate,
            key,
            server_name: None,
            user: new_token(),
            worker: new_token(),
        })
    }

    /// Reads what `folder` holds, and writes there whatever is missing. With `update`, the access
    /// files are brought up to date as well; without, they are the operator's and stay as they are.
    pub fn load(
        folder: &Path,
        address: &str,
        hosts: &[&str],
        update: bool,
    ) -> Result<Self, CredentialsError> {
        let in_file = |name: &str| {
            let path = folder.join(name);
            move |error| CredentialsError::File(path, error)
        };
        let read = |name: &str| match std::fs::read_to_string(folder.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(Some).map_err(in_file(name)),
        };
        let access = |name: &str| match Access::read(&folder.join(name)) {
            Err(error) if error.is_missing() => Ok(None),
            found => found.map(Some),
        };
        let mut credentials = Self::generate(hosts)?;
        let found = [access(USER_ACCESS)?, access(WORKER_ACCESS)?];
        match (read(CERTIFICATE)?, read(KEY)?) {
            (Some(certificate), Some(key)) => {
                let given = found
                    .iter()
                    .flatten()
                    .next()
                    .filter(|_| !update)
                    .map(|access| access.certificate.clone());
                credentials.trusted = read(AUTHORITY)?
                    .or(given)
                    .unwrap_or_else(|| certificate.clone());
                credentials.server_name = found
                    .iter()
                    .flatten()
                    .find_map(|access| access.server_name.clone());
                credentials.certificate = certificate;
                credentials.key = key;
            }
            (None, None) => {
                write_secret(&folder.join(KEY), &credentials.key).map_err(in_file(KEY))?;
                write_secret(&folder.join(CERTIFICATE), &credentials.certificate)
                    .map_err(in_file(CERTIFICATE))?;
            }
            _ => return Err(CredentialsError::HalfIdentity(folder.into())),
        }
        for (token, access) in [&mut credentials.user, &mut credentials.worker]
            .into_iter()
            .zip(&found)
        {
            if let Some(access) = &access {
                *token = access.token.clone();
            }
        }
        if credentials.user == credentials.worker {
            return Err(CredentialsError::SameTokens);
        }
        for ((role, name), found) in [(Role::User, USER_ACCESS), (Role::Worker, WORKER_ACCESS)]
            .into_iter()
            .zip(found)
        {
            let access = credentials.access(role, address);
            if found.is_none_or(|found| update && found != access) {
                access.write(&folder.join(name)).map_err(in_file(name))?;
            }
        }
        Ok(credentials)
    }

    pub fn token(&self, role: Role) -> Token {
        match role {
            Role::User => self.user.clone(),
            Role::Worker => self.worker.clone(),
            Role::Viewer => {
                // SHA-256, because Helm and a shell must be able to work it out too.
                let derived = Sha256::digest(format!("tenfold viewer {}", self.user.reveal()));
                hex::encode(&derived[..16])
                    .try_into()
                    .expect("hex digits make a token")
            }
        }
    }

    pub fn access(&self, role: Role, address: &str) -> Access {
        Access {
            address: address.into(),
            token: self.token(role),
            server_name: self.server_name.clone(),
            certificate: self.trusted.clone(),
        }
    }

    /// Hashes are compared, in constant time, so not even a token's length shows.
    pub fn role_of(&self, token: &[u8]) -> Option<Role> {
        let offered = blake3::hash(token);
        let matches = |role: &Role| {
            blake3::hash(self.token(*role).reveal().as_bytes())
                .as_bytes()
                .ct_eq(offered.as_bytes())
                .into()
        };
        [Role::User, Role::Worker, Role::Viewer]
            .into_iter()
            .find(matches)
    }
}
