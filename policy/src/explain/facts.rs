//! Arguments, extenders and backoff as named lines of text, with secrets left out.
//!
//! The structs are taken apart in full, so that a new field cannot be missed here.

use std::fmt::{self, Display};

use crate::document::wording::join;
use crate::selector::{NodeAffinity, NodeTerm, Requirement};
use crate::*;

#[derive(PartialEq)]
pub struct Fact {
    pub name: &'static str,
    /// `None` when unset or empty.
    pub value: Option<String>,
    /// What `value` hides. It is only ever compared.
    secret: Vec<u8>,
}

fn fact(name: &'static str, value: impl Display) -> Fact {
    let value = Some(printable(&value.to_string())).filter(|value| !value.is_empty());
    Fact { name, value, secret: Vec::new() }
}

fn optional(name: &'static str, value: &Option<String>) -> Fact {
    fact(name, value.as_deref().unwrap_or_default())
}

fn hidden(name: &'static str, pem: &Option<Pem>) -> Fact {
    match pem {
        Some(pem) => Fact { secret: pem.0.clone(), ..fact(name, "(hidden)") },
        None => fact(name, ""),
    }
}

/// A URL may carry a user and a password.
fn url(name: &'static str, url: &str) -> Fact {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |index| index + "://".len()));
    match rest.rsplit_once('@') {
        Some((user, host)) => {
            Fact { secret: user.into(), ..fact(name, format!("{scheme}(hidden)@{host}")) }
        }
        None => fact(name, url),
    }
}

/// Keeps a name from moving a terminal's cursor.
pub fn printable(text: &str) -> String {
    if text.contains(char::is_control) { text.escape_debug().to_string() } else { text.to_owned() }
}

pub fn of_queue(policy: &Policy) -> Vec<Fact> {
    let Policy { pod_initial_backoff_seconds, pod_max_backoff_seconds, profiles: _, extenders: _ } =
        policy;
    vec![
        fact("podInitialBackoffSeconds", pod_initial_backoff_seconds),
        fact("podMaxBackoffSeconds", pod_max_backoff_seconds),
    ]
}

pub fn of_arguments(args: &PluginArgs) -> Vec<Fact> {
    let PluginArgs {
        fit: FitArgs { ignored_resources, ignored_resource_groups, strategy, resources },
        balanced_resources,
        added_affinity: NodeAffinity { required, preferred },
        inter_pod_affinity:
            InterPodAffinityArgs { hard_pod_affinity_weight, ignore_preferred_terms_of_existing_pods },
        default_spread,
        node_label: NodeLabelArgs { present_labels, absent_labels },
        service_affinity_labels,
        preemption: PreemptionArgs { min_candidate_nodes_percentage, min_candidate_nodes_absolute },
        volume_binding: VolumeBindingArgs { bind_timeout_seconds },
        dynamic_resources: DynamicResourcesArgs { filter_timeout },
    } = args;
    let shape = match strategy {
        Strategy::RequestedToCapacityRatio(shape) => &shape[..],
        _ => &[],
    };
    let shape = shape.iter().map(|point| format!("{} at {}%", point.score, point.utilization));
    let resources = resources.iter().map(|it| format!("{} {}", it.name, it.weight));
    let preferred =
        preferred.iter().map(|it| format!("{} for {}", it.weight, term(&it.preference)));
    vec![
        fact("NodeResourcesFit.scoringStrategy.type", strategy.name()),
        fact("NodeResourcesFit.scoringStrategy.resources", join(resources)),
        fact("NodeResourcesFit.scoringStrategy.shape", join(shape)),
        fact("NodeResourcesFit.ignoredResources", join(ignored_resources)),
        fact("NodeResourcesFit.ignoredResourceGroups", join(ignored_resource_groups)),
        fact("NodeResourcesBalancedAllocation.resources", join(balanced_resources)),
        optional("NodeAffinity.addedAffinity.required", &required.as_deref().map(alternatives)),
        fact("NodeAffinity.addedAffinity.preferred", join(preferred)),
        fact("PodTopologySpread.defaultConstraints", spread(default_spread)),
        fact("InterPodAffinity.hardPodAffinityWeight", hard_pod_affinity_weight),
        fact(
            "InterPodAffinity.ignorePreferredTermsOfExistingPods",
            ignore_preferred_terms_of_existing_pods,
        ),
        fact("DefaultPreemption.minCandidateNodesPercentage", min_candidate_nodes_percentage),
        fact("DefaultPreemption.minCandidateNodesAbsolute", min_candidate_nodes_absolute),
        fact("VolumeBinding.bindTimeoutSeconds", bind_timeout_seconds),
        fact("DynamicResources.filterTimeout", format!("{filter_timeout:?}")),
        fact("NodeLabel.presentLabels", join(present_labels)),
        fact("NodeLabel.absentLabels", join(absent_labels)),
        fact("ServiceAffinity.affinityLabels", join(service_affinity_labels)),
    ]
}

/// By way of the facts, which hide the credentials in a URL.
impl fmt::Debug for Extender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let facts = of_extender(self).into_iter();
        f.debug_map().entries(facts.filter_map(|fact| Some((fact.name, fact.value?)))).finish()
    }
}

/// The first is the URL.
pub fn of_extender(extender: &Extender) -> Vec<Fact> {
    let Extender {
        url_prefix,
        filter_verb,
        prioritize_verb,
        preempt_verb,
        bind_verb,
        weight,
        enable_https,
        tls:
            ExtenderTls {
                insecure,
                server_name,
                cert_file,
                key_file,
                ca_file,
                cert_data,
                key_data,
                ca_data,
            },
        http_timeout,
        node_cache_capable,
        ignorable,
        managed_resources,
    } = extender;
    let managed = managed_resources.iter().map(|ManagedResource { name, ignored_by_scheduler }| {
        format!("{name}{}", if *ignored_by_scheduler { " (ignored by the scheduler)" } else { "" })
    });
    vec![
        url("urlPrefix", url_prefix),
        optional("filterVerb", filter_verb),
        optional("prioritizeVerb", prioritize_verb),
        optional("preemptVerb", preempt_verb),
        optional("bindVerb", bind_verb),
        fact("weight", weight),
        fact("enableHTTPS", enable_https),
        fact("tlsConfig.insecure", insecure),
        optional("tlsConfig.serverName", server_name),
        optional("tlsConfig.certFile", cert_file),
        optional("tlsConfig.keyFile", key_file),
        optional("tlsConfig.caFile", ca_file),
        hidden("tlsConfig.certData", cert_data),
        hidden("tlsConfig.keyData", key_data),
        hidden("tlsConfig.caData", ca_data),
        fact("httpTimeout", format!("{http_timeout:?}")),
        fact("nodeCacheCapable", node_cache_capable),
        fact("ignorable", ignorable),
        fact("managedResources", join(managed)),
    ]
}

fn alternatives(terms: &[NodeTerm]) -> String {
    if terms.is_empty() {
        return "no node".to_owned();
    }
    terms.iter().map(term).collect::<Vec<_>>().join(" or ")
}

fn term(term: &NodeTerm) -> String {
    let requirement = |Requirement { key, operator, values }: &Requirement| match &values[..] {
        [] => format!("{key} {operator:?}"),
        _ => format!("{key} {operator:?} [{}]", join(values)),
    };
    let fields = term.match_fields.iter().map(|it| format!("field {}", requirement(it)));
    let all: Vec<_> = term.match_expressions.iter().map(requirement).chain(fields).collect();
    format!("({})", all.join(" and "))
}

fn spread(spread: &DefaultSpread) -> String {
    match spread {
        DefaultSpread::System => "System (hostname and zone)".to_owned(),
        DefaultSpread::List(rules) if rules.is_empty() => "none".to_owned(),
        DefaultSpread::List(rules) => join(rules.iter().map(spread_rule)),
    }
}

fn spread_rule(rule: &SpreadRule) -> String {
    let SpreadRule {
        topology_key,
        max_skew,
        when_unsatisfiable,
        min_domains,
        honor_node_affinity,
        honor_node_taints,
    } = rule;
    let details = [
        Some(format!("maxSkew {max_skew}")),
        Some(format!("{when_unsatisfiable:?}")),
        (*min_domains != 1).then(|| format!("minDomains {min_domains}")),
        (!honor_node_affinity).then(|| "ignores node affinity".to_owned()),
        honor_node_taints.then(|| "honors taints".to_owned()),
    ];
    format!("{topology_key} ({})", join(details.into_iter().flatten()))
}
