//! The `extenders` list, in the spelling of a Policy or of a configuration.

use std::collections::HashSet;
use std::time::Duration;

use crate::document::{Field, KeyRules};
use crate::extender::resources_ignored_by_scheduler;
use crate::selector::is_extended_resource;
use crate::{Dialect, Extender, ExtenderTls, ManagedResource, Name, Pem, Policy};

/// Each extender is a call for every pod, and each ignored resource is copied into every profile.
const MAX_EXTENDERS: usize = 64;
const MAX_MANAGED_RESOURCES: usize = 256;

/// Sets a policy's extenders. Its profiles must have been read.
pub fn read(list: &Field, dialect: Dialect, policy: &mut Policy) {
    let items = list.items();
    if items.len() > MAX_EXTENDERS {
        return list.error(format!("more than {MAX_EXTENDERS} extenders"));
    }
    let mut managed = HashSet::new();
    let mut has_binder = false;
    for item in items {
        let is_legacy = dialect < Dialect::V1Beta1;
        let item = if is_legacy { item.with_rules(KeyRules::AnyCase) } else { item };
        let extender = extender(&item, is_legacy, &mut managed);
        if extender.bind_verb.is_some() && std::mem::replace(&mut has_binder, true) {
            item.get("bindVerb").error("only one extender can bind");
        }
        policy.extenders.push(extender);
    }

    if managed.len() > MAX_MANAGED_RESOURCES {
        return list.error(format!("more than {MAX_MANAGED_RESOURCES} managed resources"));
    }
    let ignored = resources_ignored_by_scheduler(&policy.extenders);
    if ignored.is_empty() {
        return;
    }
    let lookup: HashSet<_> = ignored.iter().collect();
    for profile in &mut policy.profiles {
        let stated = std::mem::replace(&mut profile.args.fit.ignored_resources, ignored.clone());
        if let Some(lost) = stated.iter().find(|name| !lookup.contains(name)) {
            list.warn(format!(
                "the resources marked ignoredByScheduler replace NodeResourcesFit's \
                 ignoredResources, so {lost} is not ignored"
            ));
        }
    }
}

fn extender(item: &Field, is_legacy: bool, managed: &mut HashSet<Name>) -> Extender {
    let [
        url,
        filter,
        prioritize,
        preempt,
        bind,
        weight,
        https,
        tls,
        timeout,
        cache,
        ignorable,
        own,
    ] = item.fields([
        "urlPrefix",
        "filterVerb",
        "prioritizeVerb",
        "preemptVerb",
        "bindVerb",
        "weight",
        "enableHTTPS",
        "tlsConfig",
        "httpTimeout",
        "nodeCacheCapable",
        "ignorable",
        "managedResources",
    ]);
    let timeout = if is_legacy { nanoseconds(&timeout) } else { timeout.duration() };
    let prioritize_verb = prioritize.owned_string();
    let weight = match prioritize_verb {
        Some(_) => weight.required().integer(1..=i32::MAX),
        None => weight.integer(0..=i32::MAX),
    };
    let extender = Extender {
        url_prefix: url.owned_string().unwrap_or_default(),
        filter_verb: filter.owned_string(),
        prioritize_verb,
        preempt_verb: preempt.owned_string(),
        bind_verb: bind.owned_string(),
        weight: weight.unwrap_or(0),
        enable_https: https.boolean().unwrap_or(false),
        tls: tls_config(&tls),
        http_timeout: timeout
            .filter(|it| !it.is_zero())
            .unwrap_or(Extender::default().http_timeout),
        node_cache_capable: cache.boolean().unwrap_or(false),
        ignorable: ignorable.boolean().unwrap_or(false),
        managed_resources: own.items().iter().filter_map(|it| resource(it, managed)).collect(),
    };

    // An extender with no verb is a known way to have a resource ignored, and needs no address.
    let is_called = [filter, prioritize, preempt, bind].iter().any(|verb| verb.string().is_some());
    let scheme = extender.url_prefix.split_once("://").map(|(it, _)| it.to_ascii_lowercase());
    if is_called && !matches!(scheme.as_deref(), Some("http" | "https")) {
        url.warn("every call will fail: it does not start with http:// or https://");
    }
    let is_unchecked = extender.enable_https && !extender.tls.insecure && !has_ca(&extender.tls);
    if is_unchecked && scheme.as_deref() == Some("https") {
        https.warn("with no CA in tlsConfig, the extender's certificate is not checked");
    }
    extender
}

fn nanoseconds(field: &Field) -> Option<Duration> {
    const EXPECTED: &str = "a number of nanoseconds, such as 30000000000 for 30s";
    let timeout = Duration::from_nanos(field.integer_as(EXPECTED, 0..=i64::MAX as u64)?);
    if !timeout.is_zero() && timeout < Duration::from_millis(1) {
        field.warn(format!("this version counts in nanoseconds, so calls get only {timeout:?}"));
    }
    Some(timeout)
}

fn resource(item: &Field, managed: &mut HashSet<Name>) -> Option<ManagedResource> {
    let [field, ignored] = item.fields(["name", "ignoredByScheduler"]);
    let ignored_by_scheduler = ignored.boolean().unwrap_or(false);
    let name = field.qualified_name()?;
    if !is_extended_resource(&name) {
        field.error(format!("{name} is not an extended resource, such as example.com/gpu"));
    } else if !managed.insert(name.clone()) {
        field.error(format!("{name} is already managed by an extender"));
    }
    Some(ManagedResource { name, ignored_by_scheduler })
}

fn tls_config(field: &Field) -> ExtenderTls {
    let [insecure, server_name, cert_file, key_file, ca_file, cert_data, key_data, ca_data] = field
        .fields([
            "insecure",
            "serverName",
            "certFile",
            "keyFile",
            "caFile",
            "certData",
            "keyData",
            "caData",
        ]);
    let pem = |data: Field| Pem::try_from(data.owned_string()?).map_err(|it| data.error(it)).ok();
    let tls = ExtenderTls {
        insecure: insecure.boolean().unwrap_or(false),
        server_name: server_name.owned_string(),
        cert_file: cert_file.owned_string(),
        key_file: key_file.owned_string(),
        ca_file: ca_file.owned_string(),
        cert_data: pem(cert_data).filter(|pem| !pem.0.is_empty()),
        key_data: pem(key_data).filter(|pem| !pem.0.is_empty()),
        ca_data: pem(ca_data).filter(|pem| !pem.0.is_empty()),
    };
    if tls.insecure && has_ca(&tls) {
        insecure.error("not allowed together with a CA");
    }
    tls
}

fn has_ca(tls: &ExtenderTls) -> bool {
    tls.ca_file.is_some() || tls.ca_data.is_some()
}
