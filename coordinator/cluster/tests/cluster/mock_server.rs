//! An API server that a test answers by hand.

use berth_cluster::ApiCluster;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

type Chunk = std::io::Result<Bytes>;
type Reply = Response<StreamBody<BoxStream<'static, std::io::Result<Frame<Bytes>>>>>;

pub struct Exchange {
    /// The method, the path and the query.
    pub target: String,
    pub headers: http::HeaderMap,
    pub body: Value,
    reply: oneshot::Sender<Reply>,
}

/// The body of a reply, which ends when this is dropped.
pub struct Stream(mpsc::UnboundedSender<Chunk>);

pub fn mock_cluster() -> (ApiCluster, mpsc::UnboundedReceiver<Exchange>) {
    let (exchanges, receiver) = mpsc::unbounded_channel();
    let service = tower::service_fn(move |request: Request<Body>| {
        let exchanges = exchanges.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
            let (reply, answer) = oneshot::channel();
            let target = format!("{} {}", head.method, head.uri);
            exchanges.send(Exchange { target, headers: head.headers, body, reply })?;
            Ok::<_, tower::BoxError>(answer.await?)
        }
    });
    (ApiCluster::with_client(kube::Client::new(service, "default")), receiver)
}

impl Exchange {
    pub fn open(self, code: u16, headers: &[(&str, &str)]) -> Stream {
        let (chunks, mut receiver) = mpsc::unbounded_channel::<Chunk>();
        let frames = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
        let body = StreamBody::new(frames.map(|chunk| chunk.map(Frame::data)).boxed());
        let reply = Response::builder().status(code);
        let reply = headers.iter().fold(reply, |reply, (name, value)| reply.header(*name, *value));
        assert!(self.reply.send(reply.body(body).unwrap()).is_ok(), "{} hung up", self.target);
        Stream(chunks)
    }

    pub fn answer(self, code: u16, body: Value) {
        self.open(code, &[]).send(body.to_string());
    }
}

impl Stream {
    pub fn send(&self, bytes: impl Into<Bytes>) {
        self.0.send(Ok(bytes.into())).unwrap();
    }

    pub fn event(&self, kind: &str, object: Value) {
        self.send(format!("{}\n", json!({"type": kind, "object": object})));
    }

    pub fn reset(self) {
        self.0.send(Err(std::io::ErrorKind::ConnectionReset.into())).unwrap();
    }
}
