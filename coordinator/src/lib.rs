//! Tenfold's coordinator: plans studies, hands their tasks to workers, and records what they did.

pub mod backup;
pub mod core;
pub mod credentials;
mod door;
mod driver;
pub mod error;
pub mod plan;
pub mod scheduler;
pub mod search;
mod service;
mod state;
pub mod store;
mod web;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use tenfold_proto::access::Access;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use self::credentials::{Credentials, CredentialsError, Role, Secret};
use self::driver::Handle;
use self::scheduler::Policy;
use self::service::Shared;
pub use self::state::LOCAL_ACCESS;
use self::state::StateFolder;
use self::store::{Db, OpenError};

#[derive(Debug, Clone)]
pub struct Config {
    pub state: PathBuf,
    /// `None` for a coordinator that serves only the command that starts it. Its credentials are
    /// never stored, and its studies end with it.
    pub cluster: Option<Cluster>,
    pub web: Option<String>,
    pub policy: Policy,
}

#[derive(Debug, Clone, Default)]
pub struct Cluster {
    pub listen: String,
    /// The address to write into access files.
    pub advertise: Option<String>,
    /// A folder with the operator's certificate and access files, in place of the state folder.
    pub credentials: Option<PathBuf>,
    pub rotate: Vec<Secret>,
    /// `s3://BUCKET/PREFIX`
    pub blobs: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "another coordinator or `tenfold run` is using the state folder {0}; stop it, or choose another with --state"
    )]
    InUse(PathBuf),
    #[error("cannot use the state folder {0}: {1}")]
    Folder(PathBuf, io::Error),
    #[error("cannot open {0}: {1}")]
    Database(PathBuf, OpenError),
    #[error(
        "{0} is empty or missing, so this state folder has lost its studies; nothing was deleted. Restore the file and any \
         state.db-wal from a backup, or start a new state folder"
    )]
    LostDatabase(PathBuf),
    #[error(
        "this state keeps its blobs in {stored}, not {wanted}; start a new state folder to change that"
    )]
    BlobsElsewhere { stored: String, wanted: String },
    #[error("cannot listen on {0}: {1}")]
    Listen(String, io::Error),
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
    #[error("the certificate or its key cannot be used: {0}")]
    Tls(String),
    #[error(transparent)]
    Storage(#[from] error::Error),
}

/// A running coordinator. Dropping it stops its servers.
pub struct Coordinator {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    driver_ended: oneshot::Receiver<()>,
    servers: JoinSet<()>,
    _folder: StateFolder,
}

async fn listen(address: &str) -> Result<(TcpListener, SocketAddr), StartError> {
    let bound = async {
        let mut found = tokio::net::lookup_host(address).await?;
        let wanted = found.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if wanted.is_ipv4() {
            tokio::net::TcpSocket::new_v4()?
        } else {
            tokio::net::TcpSocket::new_v6()?
        };
        socket.set_reuseaddr(true)?;
        socket.bind(wanted)?;
        // After a restart every worker dials at once.
        let listener = socket.listen(4096)?;
        listener.local_addr().map(|address| (listener, address))
    };
    bound
        .await
        .map_err(|error| StartError::Listen(address.into(), error))
}

/// Port 0 stands for the one that this state folder's dashboard last had, so that links and open pages outlive
/// a restart. If that is taken, it gets another.
async fn listen_for_dashboard(
    wanted: &str,
    db: &Db,
) -> Result<(TcpListener, SocketAddr), StartError> {
    const KEY: &str = "dashboard_port";
    const USUAL_PORT: u16 = 7011;
    let host = without_port(wanted);
    if host == wanted {
        return listen(&format!("{host}:{USUAL_PORT}")).await;
    } else if !wanted.ends_with(":0") {
        return listen(wanted).await;
    } else if let Some(port) = db.setting(KEY).map_err(error::Error::from)?
        && let Ok(found) = listen(&format!("{host}:{port}")).await
    {
        return Ok(found);
    }
    let (listener, address) = listen(wanted).await?;
    db.set(KEY, &address.port().to_string())
        .map_err(error::Error::from)?;
    Ok((listener, address))
}

fn on_this_machine(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        SocketAddr::new(Ipv4Addr::LOCALHOST.into(), address.port())
    } else {
        address
    }
    .to_string()
}

/// An address that stands for all of this machine's goes by the advertised `host`, or else by the
/// machine's name.
fn from_elsewhere(address: SocketAddr, host: Option<&str>) -> String {
    let own = gethostname::gethostname();
    if address.ip().is_unspecified() {
        format!(
            "{}:{}",
            host.unwrap_or(&own.to_string_lossy()),
            address.port()
        )
    } else {
        address.to_string()
    }
}

fn without_port(address: &str) -> &str {
    address
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(address, |(host, _)| host)
}

fn cluster_credentials(
    cluster: &Cluster,
    folder: &StateFolder,
    address: SocketAddr,
    names: &[&str],
) -> Result<Credentials, CredentialsError> {
    let home = cluster.credentials.as_ref().unwrap_or(&folder.path);
    cluster
        .rotate
        .iter()
        .try_for_each(|&secret| credentials::rotate(home, secret))?;
    let advertised = match &cluster.advertise {
        Some(host) if without_port(host) != host => host.clone(),
        Some(host) => format!("{host}:{}", address.port()),
        None => from_elsewhere(address, None),
    };
    Credentials::load(home, &advertised, names, cluster.credentials.is_none())
}

impl Coordinator {
    pub async fn start(config: Config) -> Result<Self, StartError> {
        let folder = StateFolder::lock(&config.state)?;
        let cluster = config.cluster.as_ref();
        let in_folder = |error| StartError::Folder(config.state.clone(), error);
        let db = folder.open_database()?;
        db.interrupt_attached_studies()
            .map_err(error::Error::from)?;
        let blobs =
            Arc::new(folder.blobs(&db, cluster.and_then(|cluster| cluster.blobs.as_deref()))?);
        blobs.check().await?;
        let (listener, address) =
            listen(cluster.map_or("127.0.0.1:0", |cluster| &cluster.listen)).await?;
        let web = match &config.web {
            Some(wanted) => Some(listen_for_dashboard(wanted, &db).await?),
            None => None,
        };
        let host = cluster
            .and_then(|cluster| cluster.advertise.as_deref())
            .map(without_port);
        let web_host = web
            .as_ref()
            .map(|(_, address)| from_elsewhere(*address, host));
        // The certificate names the host of the dashboard's link, for browsers.
        let own_name = gethostname::gethostname().to_string_lossy().into_owned();
        let names = Vec::from_iter(
            [
                Some(own_name.as_str()),
                host,
                web_host.as_deref().map(without_port),
            ]
            .into_iter()
            .flatten(),
        );
        let credentials = match cluster {
            Some(cluster) => cluster_credentials(cluster, &folder, address, &names)?,
            None => Credentials::generate(&names)?,
        };
        let dashboard = web
            .as_ref()
            .zip(web_host.as_ref())
            .map(|((_, address), host)| {
                web::Dashboard::new(*address, host, &credentials, cluster.is_none())
            });

        let (driver, driver_ended) =
            Handle::spawn(db, config.policy, cluster.is_none()).map_err(in_folder)?;
        let shared = Arc::new(Shared::new(
            driver,
            blobs,
            credentials,
            folder.database(),
            dashboard,
        ));
        let mut servers = JoinSet::new();
        servers.spawn(service::serve(shared.clone(), listener).await?);
        servers.spawn(service::collect_forever(shared.clone()));
        if let Some((listener, address)) = web {
            servers.spawn(web::serve(shared.clone(), listener, address)?);
        }
        let coordinator = Self {
            address,
            shared,
            driver_ended,
            servers,
            _folder: folder,
        };
        coordinator
            .access(Role::User)
            .write(&config.state.join(LOCAL_ACCESS))
            .map_err(in_folder)?;
        Ok(coordinator)
    }

    /// For a client on this machine.
    pub fn access(&self, role: Role) -> Access {
        self.shared
            .credentials
            .access(role, &on_this_machine(self.address))
    }

    pub fn dashboard(&self) -> Option<&str> {
        Some(&self.shared.dashboard.as_ref()?.link)
    }

    /// Returns only if a part of the coordinator has died.
    pub async fn died(&mut self) {
        tokio::select! {
            _ = &mut self.driver_ended => {}
            _ = self.servers.join_next() => {}
        }
    }

    /// Stops the studies of a coordinator that serves only one command, so that their reports say
    /// what happened.
    pub async fn interrupt_studies(&self) -> Result<(), error::Error> {
        self.shared
            .driver
            .call(|core, db, _| core.interrupt_all(db))
            .await
    }

    /// Collects what has become garbage, and closes the database.
    pub async fn stop(mut self, collect: bool) {
        if self
            .shared
            .dashboard
            .as_ref()
            .is_some_and(|dashboard| dashboard.ends_with_its_run)
        {
            web::see_off(&self.shared).await;
        }
        self.servers.shutdown().await;
        if collect && let Err(error) = self.shared.collect().await {
            tracing::warn!("unused blobs were not removed: {error}");
        }
        self.shared.driver.stop().await;
        if !self.driver_ended.is_terminated() {
            let _ = (&mut self.driver_ended).await;
        }
    }
}
