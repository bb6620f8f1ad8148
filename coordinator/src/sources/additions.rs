//! What the command line, and a configuration that points elsewhere, add to a source's content.

use berth_policy::{Dialect, Name, Parsed, Strategy};

#[derive(Clone, Debug, Default)]
pub struct Additions {
    /// The configuration whose `algorithmSource` points to the ConfigMap. The two are read as one.
    pub configuration: Option<String>,
    /// From `--algorithm-provider`. A legacy Policy wins over it, as upstream.
    pub strategy: Option<Strategy>,
    /// What a nameless profile is called at the first start, if not `default-scheduler`.
    pub first_name: Option<Name>,
}

impl Additions {
    pub fn adjust(&self, document: &str, parsed: &mut Parsed) {
        let has_policy = parsed.dialect == Dialect::Policy || document.contains(JOINT);
        if let Some(strategy) = self.strategy.as_ref().filter(|_| !has_policy) {
            parsed
                .policy
                .profiles
                .iter_mut()
                .for_each(|it| it.args.fit.strategy = strategy.clone());
        }
    }

    /// Makes a change of flag count as a change of content.
    pub(super) fn seed(&self) -> u64 {
        match self.strategy {
            None => 0,
            Some(Strategy::MostAllocated) => 1,
            Some(_) => 2,
        }
    }
}

const JOINT: &str = "\n---\n# The configuration that points to the Policy above.\n";

/// A Policy and the configuration that points to it, as one text. The Policy goes first, so that
/// its line numbers are its own.
pub fn joined(policy: &str, configuration: &str) -> String {
    [policy, JOINT, configuration.trim_start_matches('\u{feff}')].concat()
}
