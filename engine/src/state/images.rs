//! Which nodes hold each image.

use foldhash::{HashMap, HashSet};

use super::counters::Counters;
use crate::ids::NodeId;
use crate::model::{Image, Name};

struct Entry {
    /// Shared with the nodes' own lists, which would otherwise be most of their memory.
    name: Name,
    /// As the first holder reported it.
    size_bytes: i64,
    holders: HashSet<NodeId>,
}

#[derive(Default)]
pub struct Images(HashMap<Name, Entry>);

impl Images {
    pub fn get(&self, name: &str) -> Option<(i64, usize)> {
        self.0.get(name).map(|entry| (entry.size_bytes, entry.holders.len()))
    }

    pub fn holders(&self, name: &str) -> impl Iterator<Item = NodeId> {
        self.0.get(name).into_iter().flat_map(|entry| &entry.holders).copied()
    }

    pub fn replace(
        &mut self,
        node: NodeId,
        old: &[Image],
        new: &mut Vec<Image>,
        counters: &mut Counters,
    ) {
        if old == new {
            return old.clone_into(new);
        }
        for Image { name, .. } in old {
            let Some(entry) = self.0.get_mut(name) else { continue };
            if entry.holders.remove(&node) {
                counters.count_image(name, node, -1);
            }
            if entry.holders.is_empty() {
                self.0.remove(name);
            }
        }
        for Image { name, size_bytes } in new {
            let first = || Entry {
                name: name.clone(),
                size_bytes: *size_bytes,
                holders: HashSet::default(),
            };
            let entry = self.0.entry(name.clone()).or_insert_with(first);
            *name = entry.name.clone();
            if entry.holders.insert(node) {
                counters.count_image(name, node, 1);
            }
        }
    }
}
