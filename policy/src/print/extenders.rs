//! An item of `extenders`.

use serde_json::{Value, json};

use super::{duration, map, unless};
use crate::{Extender, ManagedResource};

pub fn print(extender: &Extender) -> Value {
    let tls = &extender.tls;
    let tls = map([
        ("insecure", unless(tls.insecure, false)),
        ("serverName", json!(tls.server_name)),
        ("certFile", json!(tls.cert_file)),
        ("keyFile", json!(tls.key_file)),
        ("caFile", json!(tls.ca_file)),
        ("certData", json!(tls.cert_data)),
        ("keyData", json!(tls.key_data)),
        ("caData", json!(tls.ca_data)),
    ]);
    let resource = |resource: &ManagedResource| {
        let ignored = unless(resource.ignored_by_scheduler, false);
        map([("name", json!(resource.name)), ("ignoredByScheduler", ignored)])
    };
    let default_timeout = duration(Extender::default().http_timeout);
    map([
        ("urlPrefix", json!(extender.url_prefix)),
        ("filterVerb", json!(extender.filter_verb)),
        ("prioritizeVerb", json!(extender.prioritize_verb)),
        ("preemptVerb", json!(extender.preempt_verb)),
        ("bindVerb", json!(extender.bind_verb)),
        ("weight", unless(extender.weight, 0)),
        ("enableHTTPS", unless(extender.enable_https, false)),
        ("tlsConfig", tls),
        ("httpTimeout", unless(duration(extender.http_timeout), default_timeout)),
        ("nodeCacheCapable", unless(extender.node_cache_capable, false)),
        ("ignorable", unless(extender.ignorable, false)),
        ("managedResources", extender.managed_resources.iter().map(resource).collect()),
    ])
}
