//! Connections to a coordinator.

use std::error::Error;
use std::time::Duration;

use tonic::metadata::{Ascii, MetadataValue};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};

use crate::access::{Access, SERVER_NAME};
use crate::v1::blobs_client::BlobsClient;
use crate::v1::studies_client::StudiesClient;
use crate::v1::work_client::WorkClient;
use crate::{VERSION_HEADER, version};

pub type Link = InterceptedService<Channel, Credentials>;

/// HTTP/2's default windows would hold a transfer to 64 KiB for each round trip.
pub const WINDOW_BYTES: u32 = 2 << 20;

#[derive(Clone)]
pub struct Credentials {
    authorization: MetadataValue<Ascii>,
    version: MetadataValue<Ascii>,
}

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request
            .metadata_mut()
            .insert("authorization", self.authorization.clone());
        request
            .metadata_mut()
            .insert(VERSION_HEADER, self.version.clone());
        Ok(request)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the access file's address or certificate cannot be used: {0}")]
pub struct BadAccess(String);

/// One connection. It dials when first used, and again after it breaks.
#[derive(Clone)]
pub struct Connection(Link);

impl Connection {
    pub fn new(access: &Access) -> Result<Self, BadAccess> {
        let bad = |error: &dyn Error| BadAccess(causes(error));
        let name = access.server_name.as_deref().unwrap_or(SERVER_NAME);
        let patience = Duration::from_secs(10);
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&access.certificate))
            .domain_name(name);
        let endpoint = Endpoint::from_shared(format!(
            "https://{}",
            access.address.trim_start_matches("https://")
        ))
        .and_then(|endpoint| endpoint.tls_config(tls.timeout(patience)))
        .map_err(|error| bad(&error))?
        .connect_timeout(patience)
        .http2_keep_alive_interval(patience)
        .keep_alive_timeout(2 * patience)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES);
        let header = |value: String| MetadataValue::try_from(value).map_err(|error| bad(&error));
        let mut authorization = header(format!("Bearer {}", access.token.reveal()))?;
        authorization.set_sensitive(true);
        Ok(Self(InterceptedService::new(
            endpoint.connect_lazy(),
            Credentials {
                authorization,
                version: header(version())?,
            },
        )))
    }

    pub fn studies(&self) -> StudiesClient<Link> {
        StudiesClient::new(self.0.clone()).max_decoding_message_size(256 << 20)
    }

    pub fn blobs(&self) -> BlobsClient<Link> {
        BlobsClient::new(self.0.clone())
    }

    pub fn work(&self) -> WorkClient<Link> {
        WorkClient::new(self.0.clone()).max_decoding_message_size(2 * crate::MAX_MESSAGE_BYTES)
    }
}

/// Whether a call failed on its way or for want of room, so that the same call may succeed later.
pub fn is_transient(status: &Status) -> bool {
    status.source().is_some()
        || matches!(
            status.code(),
            Code::Unavailable | Code::Cancelled | Code::Aborted | Code::ResourceExhausted
        )
}

/// What went wrong, down to the root cause, which transport errors keep out of their message.
pub fn describe(status: &Status) -> String {
    status
        .source()
        .map_or_else(|| status.message().to_owned(), causes)
}

pub fn causes(error: &dyn Error) -> String {
    let root = std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .unwrap_or(error)
        .to_string();
    if root.contains("certificate") {
        format!("{root}; the access file may be that of another coordinator")
    } else {
        root
    }
}

/// Waits that double up to two seconds, which is less than a restarted coordinator waits for its
/// workers.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// The jitter keeps many workers from dialling at once.
    pub async fn wait(&mut self) {
        let longest = Duration::from_millis(64 << self.failures.min(5));
        self.failures += 1;
        tokio::time::sleep(longest.mul_f64(rand::random_range(0.5..1.0))).await;
    }

    /// True at the first failure and then about once a minute, for logs.
    pub fn is_worth_telling(&self) -> bool {
        self.failures.is_multiple_of(40)
    }
}
