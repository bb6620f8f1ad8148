//! The fields of a configuration that concern the process: connection, election and serving.

use std::time::Duration;

use crate::document::Field;
use crate::document::wording::quoted;
use crate::settings::{UPSTREAM_LEASE_DURATION, UPSTREAM_RENEW_DEADLINE, UPSTREAM_RETRY_PERIOD};
use crate::{Dialect, Settings};

/// Generated files state it without meaning it, and it would be Berth's only limit.
const UPSTREAM_QPS: f32 = 50.0;

/// `root` gives an absent field for any key that its dialect lacks.
pub fn read<'a>(root: impl Fn(&str) -> Field<'a>, dialect: Dialect) -> Settings {
    let mut settings = Settings::default();
    client_connection(&root("clientConnection"), &mut settings);
    leader_election(&root("leaderElection"), dialect, &mut settings);

    let carried = &mut settings.carried;
    let parallelism = root("parallelism");
    carried.parallelism = parallelism.integer(1..=i32::MAX);
    if carried.parallelism.is_some() {
        parallelism.warn("no effect: Berth's parallelism is its number of workers");
    }
    let switches = ["enableProfiling", "enableContentionProfiling"].map(&root);
    [carried.enable_profiling, carried.enable_contention_profiling] =
        switches.each_ref().map(Field::boolean);
    no_effect(&switches, |it| it.boolean() == Some(true), "Berth has no Go profiler");
    let delay = root("delayCacheUntilActive");
    carried.delay_cache_until_active = delay.boolean();
    if carried.delay_cache_until_active == Some(true) {
        delay.warn("no effect: every member keeps its cache warm");
    }
    let address_keys = ["healthzBindAddress", "metricsBindAddress"];
    for key in address_keys.into_iter().filter(|key| has_text(&root(key))) {
        carried.losses.push(format!(
            "v1 has no {key}; kube-scheduler serves at its --bind-address and --secure-port"
        ));
    }
    let addresses = address_keys.map(&root);
    no_effect(
        &addresses,
        has_text,
        "Berth has no HTTP endpoint; it answers gRPC health checks at --listen",
    );
    no_effect(&[root("failureDomains")], has_text, "pod affinity terms name their own topologyKey");
    settings
}

/// Checks every field of a group, and gives one warning for all that say something.
fn no_effect(group: &[Field], says_something: impl Fn(&Field) -> bool, why: &str) {
    let stated: Vec<_> = group.iter().filter(|field| says_something(field)).collect();
    if let Some(first) = stated.first() {
        first.warn(format!("no effect: {why}"));
    }
}

fn has_text(field: &Field) -> bool {
    field.string().is_some()
}

fn client_connection(field: &Field, settings: &mut Settings) {
    let [kubeconfig, qps, burst, content_type, accepted] =
        field.fields(["kubeconfig", "qps", "burst", "contentType", "acceptContentTypes"]);
    settings.kubeconfig = kubeconfig.owned_string();
    let rate = qps.number();
    settings.qps = rate.filter(|&qps| qps > 0.0);
    settings.carried.negative_qps = rate.filter(|&qps| qps < 0.0);
    settings.carried.content_type = content_type.owned_string();
    settings.carried.accept_content_types = accepted.owned_string();
    settings.burst = burst.integer(0..=i32::MAX as u32).filter(|&burst| burst > 0);
    if settings.qps == Some(UPSTREAM_QPS) {
        qps.warn(
            "50 is kube-scheduler's default, and holds Berth to 50 requests a second too; \
             without it there is no limit",
        );
    }
    no_effect(&[content_type, accepted], has_text, "Berth chooses its own encoding");
}

fn leader_election(field: &Field, dialect: Dialect, settings: &mut Settings) {
    const KEYS: [&str; 7] = [
        "leaderElect",
        "leaseDuration",
        "renewDeadline",
        "retryPeriod",
        "resourceLock",
        "resourceName",
        "resourceNamespace",
    ];
    const OLD_KEYS: [&str; 2] = ["lockObjectName", "lockObjectNamespace"];
    let has_old_keys = dialect <= Dialect::V1Alpha1;
    field.check_keys(&[&KEYS[..], if has_old_keys { &OLD_KEYS } else { &[] }].concat(), |key| {
        OLD_KEYS
            .contains(&key)
            .then(|| format!("it is now {}", key.replace("lockObject", "resource")))
    });
    let [elect, lease, renew, retry, lock, name, namespace] = KEYS.map(|key| field.get(key));
    let [old_name, old_namespace] =
        OLD_KEYS.map(|key| if has_old_keys { field.get(key) } else { field.get(key).emptied() });

    settings.leader_elect = elect.boolean();
    let stated = |field: &Field| field.duration().filter(|duration| !duration.is_zero());
    let (lease_duration, retry_period) = (stated(&lease), stated(&retry));
    for (shorter, duration) in [(&renew, stated(&renew)), (&retry, retry_period)] {
        if let (Some(duration), Some(lease_duration)) = (duration, lease_duration)
            && duration >= lease_duration
            && settings.leader_elect != Some(false)
        {
            shorter.error(format!("must be less than leaseDuration, {lease_duration:?}"));
        }
    }
    let unless = |boilerplate: Duration| move |duration: &Duration| *duration != boilerplate;
    settings.lease_duration = lease_duration.filter(unless(UPSTREAM_LEASE_DURATION));
    settings.retry_period = retry_period.filter(unless(UPSTREAM_RETRY_PERIOD));
    settings.carried.renew_deadline = stated(&renew).filter(unless(UPSTREAM_RENEW_DEADLINE));
    if let Some(lock) = lock.string().filter(|&lock| lock != "leases") {
        let loss = format!("v1 has no resourceLock {}, so the lock is a Lease", quoted(lock));
        settings.carried.losses.push(loss);
    }
    settings.lease_name = either_spelling(&name, &old_name);
    settings.lease_namespace = either_spelling(&namespace, &old_namespace);

    no_effect(&[renew], |it| stated(it).is_some(), "Raft has no renewal deadline");
    let lock_fields = [lock, name, namespace, old_name, old_namespace];
    no_effect(&lock_fields, has_text, "Berth elects its leader by Raft, and takes no lock");
}

fn either_spelling(new: &Field, old: &Field) -> Option<String> {
    if new.string().zip(old.string()).is_some_and(|(new, old)| new != old) {
        new.error("must agree with the lockObject field of the same meaning");
    }
    new.owned_string().or_else(|| old.owned_string())
}
