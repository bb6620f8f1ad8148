//! Extenders: HTTP services that filter, score, preempt or bind for every profile.

use std::fmt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Extender {
    pub url_prefix: String,
    pub filter_verb: Option<String>,
    pub prioritize_verb: Option<String>,
    pub preempt_verb: Option<String>,
    pub bind_verb: Option<String>,
    /// Above 0 if there is a `prioritize_verb`.
    pub weight: i32,
    pub enable_https: bool,
    pub tls: ExtenderTls,
    /// Above 0.
    pub http_timeout: Duration,
    pub node_cache_capable: bool,
    pub ignorable: bool,
    pub managed_resources: Vec<ManagedResource>,
}

impl Default for Extender {
    fn default() -> Self {
        Self {
            url_prefix: String::new(),
            filter_verb: None,
            prioritize_verb: None,
            preempt_verb: None,
            bind_verb: None,
            weight: 0,
            enable_https: false,
            tls: ExtenderTls::default(),
            http_timeout: Duration::from_secs(5),
            node_cache_capable: false,
            ignorable: false,
            managed_resources: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManagedResource {
    pub name: Name,
    pub ignored_by_scheduler: bool,
}

/// Data takes precedence over the file of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ExtenderTls {
    pub insecure: bool,
    pub server_name: Option<String>,
    pub cert_file: Option<String>,
    pub key_file: Option<String>,
    pub ca_file: Option<String>,
    pub cert_data: Option<Pem>,
    pub key_data: Option<Pem>,
    pub ca_data: Option<Pem>,
}

/// A certificate or a private key. It serializes as base64, and `Debug` shows none of it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pem(pub Vec<u8>);

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pem(hidden)")
    }
}

impl TryFrom<String> for Pem {
    /// The decoder's own error quotes a byte of the input.
    type Error = &'static str;

    fn try_from(mut base64: String) -> Result<Self, Self::Error> {
        base64.retain(|character| !character.is_ascii_whitespace());
        BASE64_STANDARD.decode(base64).map(Self).map_err(|_| "must be base64")
    }
}

impl From<Pem> for String {
    fn from(pem: Pem) -> Self {
        BASE64_STANDARD.encode(pem.0)
    }
}

/// The resources that extenders account for, and that NodeResourcesFit must leave alone.
pub(crate) fn resources_ignored_by_scheduler(extenders: &[Extender]) -> Vec<Name> {
    let managed = extenders.iter().flat_map(|extender| &extender.managed_resources);
    managed.filter(|it| it.ignored_by_scheduler).map(|it| it.name.clone()).collect()
}
