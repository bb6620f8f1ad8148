//! Finds the credentials and builds a client that multiplexes everything over HTTP/2.

use std::path::PathBuf;
use std::time::Duration;

use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tower::{BoxError, ServiceBuilder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that died silently is noticed within the sum of these, and its watches resume.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// What a watch buffers while its reader is busy.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// Larger than all the watches' windows together, so that they never hold up a bind's reply.
const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnectOptions {
    /// Without one: `$KUBECONFIG`, then `~/.kube/config`, then the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// The API server's address, in place of the one that comes with the credentials.
    pub master: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use the kubeconfig {}: {problem}", path.display())]
    Kubeconfig { path: PathBuf, problem: String },
    #[error("found no cluster to connect to; pass --kubeconfig or set KUBECONFIG ({0})")]
    NoCluster(String),
    #[error("{0:?} is not an API server's address, such as https://example.com:6443")]
    Master(String),
    #[error("cannot set up the connection to the API server: {0}")]
    Client(String),
}

pub(super) async fn client(options: ConnectOptions) -> Result<kube::Client, ConnectError> {
    let mut config = load_config(options).await?;
    // kube would repeat binds out of the writer's sight, for minutes.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    let user_agent = http::HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")));
    config.headers.push((http::header::USER_AGENT, user_agent));
    let client = if config.proxy_url.is_some() {
        // kube's own stack knows every kind of proxy, at the price of HTTP/1.1.
        kube::Client::try_from(config).map_err(BoxError::from)
    } else {
        multiplexed(&config)
    };
    client.map_err(|error| ConnectError::Client(error.to_string()))
}

async fn load_config(options: ConnectOptions) -> Result<Config, ConnectError> {
    let master = options.master.filter(|master| !master.is_empty());
    let master = master.as_deref().map(parse_master).transpose()?;
    let mut config = match options.kubeconfig {
        Some(path) => {
            let load = async {
                let file = Kubeconfig::read_from(&path)?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await
            };
            let loaded = load.await;
            loaded.map_err(|error| ConnectError::Kubeconfig { path, problem: error.to_string() })?
        }
        None => match (Config::infer().await, &master) {
            (Ok(config), _) => config,
            (Err(_), Some(master)) => Config::new(master.clone()),
            (Err(error), None) => return Err(ConnectError::NoCluster(error.to_string())),
        },
    };
    if let Some(master) = master {
        config.cluster_url = master;
    }
    Ok(config)
}

fn parse_master(text: &str) -> Result<http::Uri, ConnectError> {
    let url = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let url = url.parse::<http::Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
        .ok_or_else(|| ConnectError::Master(text.to_owned()))
}

/// kube's own client speaks only HTTP/1.1, which takes a connection for each bind in flight.
fn multiplexed(config: &Config) -> Result<kube::Client, BoxError> {
    if config.cluster_url.scheme().is_none() {
        return Err(format!("the address {} lacks https://", config.cluster_url).into());
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    tcp.set_keepalive(Some(PING_INTERVAL));

    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http();
    if let Some(name) = &config.tls_server_name {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        // The pool takes a connection that carries only watches for idle, and would dial another.
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
        .http2_initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .build(tls.enable_all_versions().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace.clone()))
}
