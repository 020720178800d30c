//! TLS for the dashboard, with the coordinator's own certificate.

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::StartError;
use crate::credentials::Credentials;
use crate::door::{Door, Guest};

pub fn acceptor(credentials: &Credentials) -> Result<TlsAcceptor, StartError> {
    let configure = || -> Result<ServerConfig, Box<dyn std::error::Error>> {
        let chain = CertificateDer::pem_slice_iter(credentials.certificate.as_bytes())
            .collect::<Result<_, _>>()?;
        let builder = ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()?;
        Ok(builder.with_no_client_auth().with_single_cert(
            chain,
            PrivateKeyDer::from_pem_slice(credentials.key.as_bytes())?,
        )?)
    };
    configure()
        .map(|config| Arc::new(config).into())
        .map_err(|error| StartError::Tls(error.to_string()))
}

/// Handshakes run side by side, so a silent client holds up no other. The door closes it in the end.
pub struct Listener {
    door: Door,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<Guest>, SocketAddr)>>,
}

impl Listener {
    pub fn new(door: Door, acceptor: TlsAcceptor) -> Self {
        Self {
            door,
            acceptor,
            handshakes: JoinSet::new(),
        }
    }
}

impl axum::serve::Listener for Listener {
    type Io = TlsStream<Guest>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.door) => {
                    let handshake = self.acceptor.accept(stream);
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?, peer)) });
                }
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = done {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        axum::serve::Listener::local_addr(&self.door)
    }
}
