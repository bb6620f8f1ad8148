//! Random policies, of every shape that a document can resolve to.

use std::time::Duration;

use berth_policy::selector::*;
use berth_policy::*;
use fastrand::Rng;

/// Text that a careless YAML writer would turn into something else.
const AWKWARD: [&str; 12] =
    ["a", "no", "y", "010", "1e3", "null", "~", "*", "a: b #c", " é\n\t\"'", "<<", "2001-01-01"];
const LABELS: [&str; 6] = ["rack", "example.com/zone", "on", "007", "1.10", "null"];

pub struct Generator(Rng);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    pub fn policy(&mut self) -> Policy {
        let extenders: Vec<_> = (0..self.0.usize(..3)).map(|index| self.extender(index)).collect();
        let managed = extenders.iter().flat_map(|extender| &extender.managed_resources);
        let ignored: Vec<_> =
            managed.filter(|it| it.ignored_by_scheduler).map(|it| it.name.clone()).collect();
        let count = self.0.usize(1..4);
        let names = self.0.choose_multiple(AWKWARD, count);
        let mut profiles: Vec<_> = names.into_iter().map(|name| self.profile(name)).collect();
        if !ignored.is_empty() {
            profiles.iter_mut().for_each(|it| it.args.fit.ignored_resources = ignored.clone());
        }
        Policy {
            profiles,
            pod_initial_backoff_seconds: self.0.u64(1..3),
            pod_max_backoff_seconds: self.0.u64(9..12),
            extenders,
        }
    }

    fn profile(&mut self, name: &str) -> Profile {
        let Profile { scheduler_name, mut plugins, mut args } = Profile::with_defaults(name);
        if self.0.bool() {
            args = self.args();
        }
        if self.0.u8(..4) == 0 {
            args.node_label.present_labels = vec!["rack".into()];
            args.node_label.absent_labels = self.some(&LABELS[1..]);
            plugins.filter.push(Plugin::NodeLabel);
        }
        if self.0.u8(..4) == 0 {
            args.service_affinity_labels = vec![self.pick(&LABELS).into()];
            plugins.filter.push(Plugin::ServiceAffinity);
        }
        let retired: Vec<_> = plugins.filter.iter().copied().filter(|it| it.is_retired()).collect();

        self.disturb(&mut plugins.score, |_| false);
        for entry in &mut plugins.score {
            entry.weight = self.pick(&[entry.weight, entry.weight, 1, 7, i32::MAX]);
        }
        self.disturb(&mut plugins.filter, |plugin| retired.contains(plugin));
        let scoring = plugins.at(ExtensionPoint::Score);
        self.disturb(&mut plugins.pre_filter, |plugin| plugins.filter.contains(plugin));
        self.disturb(&mut plugins.pre_score, |plugin| scoring.contains(plugin));
        let Plugins { pre_enqueue, post_filter, reserve, pre_bind, .. } = &mut plugins;
        for list in [pre_enqueue, post_filter, reserve, pre_bind] {
            self.disturb(list, |_| false);
        }
        Profile { scheduler_name, plugins, args }
    }

    /// May drop items that need not stay, and may move one or all.
    fn disturb<T>(&mut self, list: &mut Vec<T>, must_stay: impl Fn(&T) -> bool) {
        let drop_percent = self.pick(&[0, 0, 20, 90]);
        list.retain(|item| must_stay(item) || self.0.u8(..100) >= drop_percent);
        match self.0.u8(..4) {
            0 => self.0.shuffle(list),
            1 if !list.is_empty() => {
                let item = list.remove(self.0.usize(..list.len()));
                list.insert(self.0.usize(..=list.len()), item);
            }
            _ => {}
        }
    }

    fn args(&mut self) -> PluginArgs {
        let mut resources: Vec<Name> = self.some(&["memory", "ephemeral-storage", "a.io/gpu"]);
        resources.push("cpu".into());
        let shape = [self.0.u8(..50), self.0.u8(50..=100)]
            .map(|utilization| ShapePoint { utilization, score: self.0.u8(..=10) });
        let ratio = Strategy::RequestedToCapacityRatio(shape.into());
        let weighted =
            |name: &Name| WeightedResource { name: name.clone(), weight: self.0.u8(1..3) };
        let weighted = resources.iter().map(weighted).collect();
        let keys: Vec<Name> = self.some(&LABELS);
        let rules = keys.iter().map(|key| self.spread_rule(key)).collect();
        PluginArgs {
            fit: FitArgs {
                ignored_resources: self.some(&LABELS),
                ignored_resource_groups: self.some(&["example.com", "on"]),
                strategy: self.pick(&[Strategy::LeastAllocated, Strategy::MostAllocated, ratio]),
                resources: weighted,
            },
            balanced_resources: resources,
            added_affinity: NodeAffinity {
                required: self.0.bool().then(|| self.few(Self::term)),
                preferred: self
                    .few(|it| PreferredNodeTerm { weight: it.0.i32(0..3), preference: it.term() }),
            },
            inter_pod_affinity: InterPodAffinityArgs {
                hard_pod_affinity_weight: self.pick(&[0, 1, 100]),
                ignore_preferred_terms_of_existing_pods: self.0.bool(),
            },
            default_spread: self.pick(&[DefaultSpread::System, DefaultSpread::List(rules)]),
            preemption: PreemptionArgs {
                min_candidate_nodes_percentage: self.pick(&[0, 10, 100]),
                min_candidate_nodes_absolute: self.pick(&[1, 100]),
            },
            volume_binding: VolumeBindingArgs { bind_timeout_seconds: self.pick(&[0, 600]) },
            dynamic_resources: DynamicResourcesArgs {
                filter_timeout: self.duration() * self.0.u32(..2),
            },
            ..PluginArgs::default()
        }
    }

    fn spread_rule(&mut self, key: &Name) -> SpreadRule {
        use WhenUnsatisfiable::*;
        SpreadRule {
            topology_key: key.clone(),
            max_skew: self.0.i32(1..4),
            when_unsatisfiable: self.pick(&[DoNotSchedule, ScheduleAnyway]),
            min_domains: self.0.i32(1..3),
            honor_node_affinity: self.0.bool(),
            honor_node_taints: self.0.bool(),
        }
    }

    fn term(&mut self) -> NodeTerm {
        let on_label = |it: &mut Self| {
            let key = it.pick(&LABELS).into();
            let value = it.pick(&["", "true", "0x1F", "1_000", "Null"]).into();
            match it.0.u8(..3) {
                0 => Requirement::presence(key, it.0.bool()),
                1 => Requirement { key, operator: Operator::Gt, values: vec!["5".into()] },
                _ => Requirement::equals(key, value),
            }
        };
        let on_name =
            |it: &mut Self| Requirement::equals(NODE_NAME_FIELD.into(), it.pick(&AWKWARD).into());
        NodeTerm { match_expressions: self.few(on_label), match_fields: self.few(on_name) }
    }

    fn extender(&mut self, index: usize) -> Extender {
        let resource = |name| ManagedResource {
            name: format!("e{index}.io/{name}").into(),
            ignored_by_scheduler: self.0.u8(..4) == 0,
        };
        let managed_resources = ["a", "b"].map(resource).into();
        Extender {
            url_prefix: self.pick(&["", "http://127.0.0.1:1/a", "https://u:p@host"]).into(),
            filter_verb: self.text(),
            prioritize_verb: self.text(),
            preempt_verb: self.text(),
            bind_verb: self.text().filter(|_| index == 0),
            weight: self.0.i32(1..3),
            enable_https: self.0.bool(),
            tls: ExtenderTls {
                server_name: self.text(),
                cert_file: self.text(),
                key_file: self.text(),
                cert_data: self.pem(),
                key_data: self.pem(),
                ..match self.0.bool() {
                    true => ExtenderTls { insecure: true, ..Default::default() },
                    false => ExtenderTls {
                        ca_file: self.text(),
                        ca_data: self.pem(),
                        ..Default::default()
                    },
                }
            },
            http_timeout: self.duration(),
            node_cache_capable: self.0.bool(),
            ignorable: self.0.bool(),
            managed_resources,
        }
    }

    fn duration(&mut self) -> Duration {
        let digits = self.0.u32(1..16);
        Duration::from_nanos(self.0.u64(1..10u64.pow(digits)))
    }

    fn pem(&mut self) -> Option<Pem> {
        self.0.bool().then(|| Pem((0..self.0.usize(1..200)).map(|_| self.0.u8(..)).collect()))
    }

    fn text(&mut self) -> Option<String> {
        self.0.bool().then(|| self.pick(&AWKWARD).into())
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }

    fn some(&mut self, choices: &[&str]) -> Vec<Name> {
        choices.iter().filter(|_| self.0.u8(..3) == 0).map(|&choice| choice.into()).collect()
    }

    fn few<T>(&mut self, make: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..self.0.usize(..3)).map(|_| make(self)).collect()
    }
}
