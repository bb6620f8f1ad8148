//! The numbers that the kernel reads, one array to a quantity.

use super::Row;
use crate::model::Resource;

/// Columns are built for the resources that queries name. Past this many they start afresh, so
/// that a cluster with a resource name for each node cannot use memory quadratically.
const MAX_RESOURCES: usize = 128;

#[derive(Default)]
pub struct Columns {
    /// See [`Tie::fraction`](crate::ids::Tie::fraction).
    pub ties: Vec<f64>,
    pub free_pods: Vec<f64>,
    resources: Vec<(Resource, ResourceColumns)>,
}

#[derive(Default)]
pub struct ResourceColumns {
    pub capacity: Vec<f64>,
    pub requested: Vec<f64>,
    /// See [`Load::scored`](crate::model::Load::scored).
    pub scored: Vec<f64>,
}

impl Columns {
    /// Writes a row at its slot, which may be one past the end.
    pub fn write(&mut self, slot: usize, row: &Row) {
        put(&mut self.ties, slot, row.tie.fraction());
        put(&mut self.free_pods, slot, row.node.max_pods as f64 - f64::from(row.load.pods));
        for (resource, columns) in &mut self.resources {
            columns.write(resource, slot, row);
        }
    }

    pub fn swap_remove(&mut self, slot: usize) {
        let resources = (self.resources.iter_mut())
            .flat_map(|(_, each)| [&mut each.capacity, &mut each.requested, &mut each.scored]);
        for column in [&mut self.ties, &mut self.free_pods].into_iter().chain(resources) {
            column.swap_remove(slot);
        }
    }

    /// Builds the columns that are missing for these resources.
    pub fn require(&mut self, resources: impl Iterator<Item = Resource>, rows: &[Row]) {
        if self.resources.len() > MAX_RESOURCES {
            self.resources.clear();
        }
        for resource in resources {
            if self.get(&resource).is_none() {
                let mut columns = ResourceColumns::default();
                rows.iter().enumerate().for_each(|(slot, row)| columns.write(&resource, slot, row));
                self.resources.push((resource, columns));
            }
        }
    }

    pub fn get(&self, resource: &Resource) -> Option<&ResourceColumns> {
        self.resources.iter().find(|entry| entry.0 == *resource).map(|entry| &entry.1)
    }
}

impl ResourceColumns {
    fn write(&mut self, resource: &Resource, slot: usize, row: &Row) {
        put(&mut self.capacity, slot, row.node.allocatable.get(resource) as f64);
        put(&mut self.requested, slot, row.load.requested.get(resource) as f64);
        put(&mut self.scored, slot, row.load.scored(resource) as f64);
    }
}

fn put(column: &mut Vec<f64>, slot: usize, value: f64) {
    match column.get_mut(slot) {
        Some(cell) => *cell = value,
        None => column.push(value),
    }
}
