//! A client's settings.

use std::time::Duration;

use crate::coordinators::Coordinators;
use crate::{Client, Error};

/// Longer than the 10 seconds for which an update waits for the workers.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// As good as no limit, and unlike `Duration::MAX` it can be added to an instant.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The settings of a [`Client`]. Start from [`Client::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    addresses: Vec<String>,
    timeout: Duration,
    connect_timeout: Duration,
}

impl ClientBuilder {
    pub(crate) fn new(addresses: Vec<String>) -> Self {
        Self { addresses, timeout: DEFAULT_TIMEOUT, connect_timeout: DEFAULT_CONNECT_TIMEOUT }
    }

    /// How long a call may take, with all its retries. The default is 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }

    /// How long a call goes on trying while no address accepts a connection. Within the call's
    /// timeout, each address is tried at least once. The default is 5 seconds.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }

    /// Checks the addresses. Nothing is connected until the first call.
    ///
    /// # Errors
    ///
    /// [`Error::NoAddress`] or [`Error::InvalidAddress`].
    pub fn build(self) -> Result<Client, Error> {
        Coordinators::new(self.addresses, self.timeout, self.connect_timeout).map(Client::over)
    }
}
