//! How client commands reach the coordinators.

use std::time::Duration;

use berth_client::{Client, ClientBuilder, Error};
use clap::Args;

/// Enough for a coordinator that is just starting, and short enough for someone who is waiting.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Args, Debug)]
pub struct Remote {
    /// The coordinators to ask, separated by commas
    #[arg(
        long,
        global = true,
        value_name = "ADDR",
        env = "BERTH_SERVER",
        value_delimiter = ',',
        default_value = "127.0.0.1:7450"
    )]
    server: Vec<String>,
}

impl Remote {
    pub fn builder(&self) -> ClientBuilder {
        let addresses = self.server.iter().map(|it| it.trim()).filter(|it| !it.is_empty());
        Client::builder(addresses).connect_timeout(CONNECT_TIMEOUT)
    }

    pub fn client(&self) -> Result<Client, Error> {
        self.builder().build()
    }
}

/// Adds what to do next, in the command line's terms, to an error of the client.
pub fn with_advice(error: anyhow::Error) -> anyhow::Error {
    let advice = match error.downcast_ref() {
        Some(Error::Unreachable { .. }) => "is `berth run` running? use --server",
        Some(Error::NoAddress) => "set --server or BERTH_SERVER",
        Some(Error::OutcomeUnknown { .. }) => "see `berth config history` before trying again",
        _ => return error,
    };
    anyhow::anyhow!("{error:#}; {advice}")
}
