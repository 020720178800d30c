//! Closes the connections that show no token, so that they cannot use up the coordinator's files.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::transport::server::{Connected, TcpConnectInfo};

/// How long a connection may go without a token.
const PATIENCE: Duration = Duration::from_secs(20);
const MAX_STRANGERS: u64 = 4096;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// One port's connections that have yet to show a token, oldest first, each with when it came and what closes it.
#[derive(Clone, Default)]
pub struct Strangers(Arc<Mutex<IndexMap<SocketAddr, (Instant, CancellationToken)>>>);

impl Strangers {
    fn all(&self) -> MutexGuard<'_, IndexMap<SocketAddr, (Instant, CancellationToken)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It has shown a token, or has gone.
    pub fn remove(&self, peer: SocketAddr) {
        self.all().shift_remove(&peer);
    }
}

pub struct Door {
    listener: TcpListener,
    pub strangers: Strangers,
    /// Beyond this many strangers, the oldest is closed at once.
    room: usize,
    warned: Option<Instant>,
}

impl Door {
    pub fn new(listener: TcpListener) -> Self {
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let room = files.map_or(MAX_STRANGERS, |files| (files / 4).min(MAX_STRANGERS)) as usize;
        Self {
            listener,
            strangers: Strangers::default(),
            room,
            warned: None,
        }
    }

    fn dismiss_strangers(&mut self) {
        let mut strangers = self.strangers.all();
        let excess = strangers.len().saturating_sub(self.room);
        let overdue = strangers.partition_point(|_, (came, _)| came.elapsed() > PATIENCE);
        for (peer, (_, dismissal)) in strangers.drain(..excess.max(overdue)) {
            dismissal.cancel();
            if excess > 0
                && self
                    .warned
                    .is_none_or(|warned| warned.elapsed() > WARNING_INTERVAL)
            {
                tracing::warn!(
                    "over {} connections have shown no token, such as one from {peer}; the oldest are closed",
                    self.room
                );
                self.warned = Some(Instant::now());
            }
        }
    }
}

impl axum::serve::Listener for Door {
    type Io = Guest;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Guest, SocketAddr) {
        loop {
            self.dismiss_strangers();
            // Those that were dismissed get their turn to close before more come in.
            tokio::task::yield_now().await;
            let next = axum::serve::Listener::accept(&mut self.listener);
            if let Ok((stream, peer)) = tokio::time::timeout(Duration::from_secs(1), next).await {
                // This fails only on a connection that has broken already.
                let _ = stream.set_nodelay(true);
                let dismissal = CancellationToken::new();
                self.strangers
                    .all()
                    .insert(peer, (Instant::now(), dismissal.clone()));
                let dismissed = Box::pin(dismissal.cancelled_owned());
                return (
                    Guest {
                        stream,
                        peer,
                        dismissed,
                        strangers: self.strangers.clone(),
                    },
                    peer,
                );
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

/// A connection that fails once it has been dismissed.
pub struct Guest {
    stream: TcpStream,
    peer: SocketAddr,
    dismissed: Pin<Box<WaitForCancellationFutureOwned>>,
    strangers: Strangers,
}

impl Guest {
    fn stream(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        match self.dismissed.as_mut().poll(context) {
            Poll::Ready(()) => Err(io::ErrorKind::ConnectionAborted.into()),
            Poll::Pending => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.strangers.remove(self.peer);
    }
}

impl Connected for Guest {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        self.stream.connect_info()
    }
}

impl AsyncRead for Guest {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Guest {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream(context)?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
