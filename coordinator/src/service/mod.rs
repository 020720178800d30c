//! The gRPC services: who may call what, and what they all share.

mod blobs;
mod export;
mod snapshot;
mod space;
mod studies;
mod work;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures::stream::BoxStream;
use tenfold_proto::client::WINDOW_BYTES;
use tenfold_proto::v1::blobs_server::BlobsServer;
use tenfold_proto::v1::studies_server::StudiesServer;
use tenfold_proto::v1::work_server::WorkServer;
use tenfold_proto::{DESCRIPTORS, MAX_MESSAGE_BYTES, VERSION_HEADER, version};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tonic::service::interceptor::InterceptedService;

use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Status};

pub use self::blobs::collect_forever;
pub use self::snapshot::Snapshot;
use crate::StartError;
use crate::credentials::{Credentials, Role};
use crate::door::Door;
use crate::driver::Handle;
use crate::error::Error;
use crate::store::Db;
use crate::store::blobs::Blobs;
use crate::web::Dashboard;

const STREAMS_PER_CONNECTION: u32 = 128;
const MAX_SESSIONS: usize = 20_000;
/// Planning and reports each hold a dataset in memory.
const HEAVY_JOBS: usize = 4;

type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Shared {
    pub driver: Handle,
    pub blobs: Arc<Blobs>,
    pub credentials: Credentials,
    pub dashboard: Option<Dashboard>,
    database: PathBuf,
    /// Numbers sessions and exports.
    counter: AtomicU64,
    sessions: Arc<Semaphore>,
    heavy: Arc<Semaphore>,
    /// Bounds the large predictions that are held to be checked.
    checking: Semaphore,
    collecting: tokio::sync::Mutex<()>,
}

impl Shared {
    pub fn new(
        driver: Handle,
        blobs: Arc<Blobs>,
        credentials: Credentials,
        database: PathBuf,
        dashboard: Option<Dashboard>,
    ) -> Self {
        let sessions = Arc::new(Semaphore::new(MAX_SESSIONS));
        let heavy = Arc::new(Semaphore::new(HEAVY_JOBS));
        Self {
            driver,
            blobs,
            credentials,
            dashboard,
            database,
            counter: AtomicU64::new(1),
            sessions,
            heavy,
            checking: Semaphore::new(2),
            collecting: Default::default(),
        }
    }

    fn next_number(&self) -> u64 {
        self.counter
            .fetch_add(1, std::sync::atomic::Ordering::Relaxed)
    }

    /// Returns once the slow reading that is under way has ended.
    pub async fn reads_ended(&self) {
        drop(self.heavy.acquire_many(HEAVY_JOBS as u32).await);
    }

    /// Runs slow reading on a thread of its own, on a snapshot of the database, so that the driver
    /// goes on meanwhile.
    pub async fn read<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Snapshot) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let turn = self.heavy.clone().acquire_owned().await;
        let database = self.database.clone();
        let blobs = self.blobs.clone();
        let runtime = tokio::runtime::Handle::current();
        let read = move || {
            let _turn = turn;
            job(&Snapshot {
                db: Db::snapshot(&database)?,
                blobs,
                runtime,
            })
        };
        tokio::task::spawn_blocking(read)
            .await
            .unwrap_or(Err(Error::Panicked))
    }
}

/// The services, each in front of the same shared state.
#[derive(Clone)]
struct Service(Arc<Shared>);

/// The token is checked before any of the request's body is read.
fn guard(
    shared: &Arc<Shared>,
    door: &Door,
    roles: &'static [Role],
) -> impl FnMut(Request<()>) -> Result<Request<()>, Status> + Clone + use<> {
    let shared = shared.clone();
    let own = version();
    let strangers = door.strangers.clone();
    move |request| {
        let token = request
            .metadata()
            .get("authorization")
            .and_then(|header| header.as_bytes().strip_prefix(b"Bearer "));
        match token.and_then(|token| shared.credentials.role_of(token)) {
            None => {
                return Err(Status::unauthenticated(
                    "the token is missing or is not this coordinator's; copy its access file again",
                ));
            }
            Some(role) if roles.contains(&role) => request
                .remote_addr()
                .into_iter()
                .for_each(|peer| strangers.remove(peer)),
            Some(_) if roles.contains(&Role::User) => {
                return Err(Status::permission_denied(
                    "this needs user.access, and the token is another role's",
                ));
            }
            Some(_) => {
                return Err(Status::permission_denied(
                    "a worker needs worker.access, and the token is another role's",
                ));
            }
        }
        match request
            .metadata()
            .get(VERSION_HEADER)
            .map(|theirs| theirs.to_str().unwrap_or("unknown"))
        {
            Some(theirs) if theirs != own => Err(Status::unimplemented(format!(
                "this is Tenfold {theirs:.200} but the coordinator is {own}; use the same release on both"
            ))),
            _ => Ok(request),
        }
    }
}

pub async fn serve(
    shared: Arc<Shared>,
    listener: TcpListener,
) -> Result<impl Future<Output = ()>, StartError> {
    const BOTH: &[Role] = &[Role::User, Role::Worker];
    let service = Service(shared.clone());
    let door = Door::new(listener);
    let patience = Duration::from_secs(20);
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<StudiesServer<Service>>().await;
    reporter.set_serving::<BlobsServer<Service>>().await;
    reporter.set_serving::<WorkServer<Service>>().await;
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let compiled_in = "the descriptors are compiled in";
    let identity = Identity::from_pem(&shared.credentials.certificate, &shared.credentials.key);
    let router = Server::builder()
        .tls_config(ServerTlsConfig::new().identity(identity).timeout(patience))
        .map_err(|error| StartError::Tls(tenfold_proto::client::causes(&error)))?
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .initial_stream_window_size(WINDOW_BYTES / 2)
        .initial_connection_window_size(WINDOW_BYTES * STREAMS_PER_CONNECTION / 2)
        .http2_keepalive_interval(Some(patience))
        .http2_keepalive_timeout(Some(patience))
        .add_service(health.max_decoding_message_size(1024))
        .add_service(InterceptedService::new(
            reflection().build_v1().expect(compiled_in),
            guard(&shared, &door, BOTH),
        ))
        .add_service(InterceptedService::new(
            reflection().build_v1alpha().expect(compiled_in),
            guard(&shared, &door, BOTH),
        ))
        .add_service(InterceptedService::new(
            StudiesServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
            guard(&shared, &door, &[Role::User]),
        ))
        .add_service(InterceptedService::new(
            BlobsServer::new(service.clone()),
            guard(&shared, &door, BOTH),
        ))
        .add_service(InterceptedService::new(
            WorkServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES),
            guard(&shared, &door, &[Role::Worker]),
        ));
    Ok(async move {
        let guests = futures::stream::unfold(door, async |mut door| {
            let (guest, _) = axum::serve::Listener::accept(&mut door).await;
            Some((Ok::<_, std::io::Error>(guest), door))
        });
        if let Err(error) = router.serve_with_incoming(guests).await {
            tracing::error!("the gRPC server has stopped: {error}");
        }
    })
}
