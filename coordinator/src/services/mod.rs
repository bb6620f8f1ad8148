//! The gRPC server. Its handlers check and translate; the core decides.

mod config;
mod status;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use berth_proto::config_service_server::ConfigServiceServer;
use berth_proto::status_service_server::StatusServiceServer;
use berth_proto::worker_service_server::WorkerServiceServer;
use berth_proto::{DESCRIPTORS, MAX_MESSAGE_BYTES};
use tokio::net::TcpListener;
use tonic::Status;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tower::limit::GlobalConcurrencyLimitLayer;

use self::config::Config;
use self::status::Reporter;
use self::worker::Dock;
use crate::driver::Stopped;
use crate::editor::Editor;
use crate::sources::Gauge;

/// Calls in progress, not counting open streams. More are refused at once, as RESOURCE_EXHAUSTED.
const MAX_CALLS: usize = 512;
/// Room for a document just over the limit, so that it gets the parser's own clear message.
const MAX_REQUEST_BYTES: usize = 2 * berth_policy::MAX_DOCUMENT_BYTES;
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// Lets a round's reply travel without waiting for the reader.
const WINDOW_BYTES: u32 = 4 << 20;

impl From<Stopped> for Status {
    fn from(error: Stopped) -> Self {
        Self::unavailable(error.to_string())
    }
}

pub async fn serve(
    listener: TcpListener,
    editor: Arc<Editor>,
    sources: Vec<Gauge>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<ConfigServiceServer<Config>>().await;
    health.set_serving::<StatusServiceServer<Reporter>>().await;
    health.set_serving::<WorkerServiceServer<Dock>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let core = editor.core.clone();
    let server = Server::builder()
        .http2_keepalive_interval(Some(KEEP_ALIVE))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .load_shed(true)
        .layer(GlobalConcurrencyLimitLayer::new(MAX_CALLS))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(
            ConfigServiceServer::new(Config::new(editor))
                .max_decoding_message_size(MAX_REQUEST_BYTES),
        )
        .add_service(StatusServiceServer::new(Reporter { core: core.clone(), sources }))
        .add_service(
            WorkerServiceServer::new(Dock::new(core)).max_decoding_message_size(MAX_MESSAGE_BYTES),
        );
    Ok(server.serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true))).await?)
}
