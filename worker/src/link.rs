//! The worker's streams: one to each coordinator, so that a new leader finds it already there.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use berth_proto::worker_message::Message;
use berth_proto::worker_service_client::WorkerServiceClient;
use berth_proto::{Heartbeat, Hello, LeaderMessage, MAX_MESSAGE_BYTES, WorkerMessage};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Endpoint;

use crate::scorer::{Fault, Scorer};

/// Several of these fit in the silence after which a coordinator gives a worker up.
const HEARTBEAT: Duration = Duration::from_millis(200);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LAST_RETRY: Duration = Duration::from_millis(500);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
/// Past this many messages in either direction, the stream's own flow control takes over.
const BUFFERED_MESSAGES: usize = 16;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a coordinator's address; write it as HOST:PORT")]
pub struct InvalidAddress(String);

/// Works for whichever of the coordinators leads, until the future is dropped.
pub async fn serve(name: String, coordinators: Vec<String>) -> Result<Infallible, InvalidAddress> {
    let mut links = JoinSet::new();
    for address in BTreeSet::from_iter(coordinators) {
        let endpoint = Endpoint::from_shared(format!("http://{address}")).ok();
        let endpoint = endpoint
            .filter(|endpoint| endpoint.uri().port().is_some())
            .ok_or(InvalidAddress(address))?;
        let endpoint = endpoint
            .connect_timeout(CONNECTION_TIMEOUT)
            .http2_keep_alive_interval(CONNECTION_TIMEOUT)
            .keep_alive_timeout(CONNECTION_TIMEOUT);
        links.spawn(keep_attached(name.clone(), endpoint));
    }
    std::future::pending().await
}

async fn keep_attached(name: String, endpoint: Endpoint) {
    let coordinator = endpoint.uri().authority().map(ToString::to_string).unwrap_or_default();
    let (mut retry, mut last_complaint) = (FIRST_RETRY, String::new());
    loop {
        let attached = || {
            tracing::debug!(worker = name, coordinator, "attached");
            (retry, last_complaint) = (FIRST_RETRY, String::new());
        };
        let Err(failure) = attach(&name, &endpoint, attached).await;
        let complaint = describe(&*failure);
        if complaint != last_complaint {
            tracing::warn!(worker = name, coordinator, "{complaint}; trying again");
            last_complaint = complaint;
        }
        tokio::time::sleep(retry).await;
        retry = (retry * 2).min(LAST_RETRY);
    }
}

/// The innermost cause: the outer ones say only "transport error".
fn describe(failure: &(dyn Error + 'static)) -> String {
    match (failure.downcast_ref::<tonic::Status>(), failure.source()) {
        (_, Some(source)) => describe(source),
        (Some(status), None) => status.message().to_owned(),
        (None, None) => failure.to_string(),
    }
}

async fn attach(
    name: &str,
    endpoint: &Endpoint,
    attached: impl FnOnce(),
) -> Result<Infallible, Failure> {
    let (outbox, outgoing) = mpsc::channel(BUFFERED_MESSAGES);
    outbox
        .send(wrap(Message::Hello(Hello { name: name.into(), revision: berth_wire::REVISION })))
        .await?;
    let mut client = WorkerServiceClient::new(endpoint.connect().await?)
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    let mut incoming = client.attach(ReceiverStream::new(outgoing)).await?.into_inner();
    attached();
    let (inbox, messages) = mpsc::channel(BUFFERED_MESSAGES);
    let (state, heartbeat) = watch::channel(Heartbeat::default());
    // Scoring has a thread of its own, so a long round does not look like a dead worker.
    let scoring = tokio::task::spawn_blocking({
        let outbox = outbox.clone();
        move || score(messages, &outbox, &state)
    });
    let receive = async {
        while let Some(message) = incoming.message().await? {
            if inbox.send(message).await.is_err() {
                // Scoring has ended, and says why.
                std::future::pending().await
            }
        }
        Err("the coordinator closed the stream".into())
    };
    tokio::select! {
        ended = receive => ended,
        never = beat(&outbox, heartbeat) => match never {},
        ended = scoring => Err(ended?.err().map_or("the stream has ended".into(), Into::into)),
    }
}

fn score(
    mut messages: mpsc::Receiver<LeaderMessage>,
    outbox: &mpsc::Sender<WorkerMessage>,
    state: &watch::Sender<Heartbeat>,
) -> Result<(), Fault> {
    let mut scorer = Scorer::default();
    while let Some(message) = messages.blocking_recv() {
        if let Some(reply) = scorer.handle(message)?
            && outbox.blocking_send(wrap(Message::Reply(reply))).is_err()
        {
            break;
        }
        // The leader waits for a new policy or epoch. A new count of nodes can wait for the next beat.
        state.send_if_modified(|state| {
            let old = std::mem::replace(state, scorer.heartbeat());
            (old.policy_version, old.epoch) != (state.policy_version, state.epoch)
        });
    }
    Ok(())
}

async fn beat(
    outbox: &mpsc::Sender<WorkerMessage>,
    mut state: watch::Receiver<Heartbeat>,
) -> Infallible {
    loop {
        let heartbeat = *state.borrow_and_update();
        // A full or closed outbox is for the receiving side to notice and explain.
        let _ = outbox.send(wrap(Message::Heartbeat(heartbeat))).await;
        if let Ok(Err(_)) = tokio::time::timeout(HEARTBEAT, state.changed()).await {
            std::future::pending().await
        }
    }
}

fn wrap(message: Message) -> WorkerMessage {
    WorkerMessage { message: Some(message) }
}
