//! The random choices that scenarios are made of.

use serde_json::{Map, Value};

pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn fork(&mut self) -> Self {
        Self(self.0.fork())
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.f64() < probability
    }

    /// Both ends are included.
    pub fn between(&mut self, low: usize, high: usize) -> usize {
        self.0.usize(low..=high)
    }

    pub fn pick<T: Clone, const N: usize>(&mut self, options: [T; N]) -> T {
        self.pick_from(&options).clone()
    }

    pub fn pick_from<'a, T>(&mut self, options: &'a [T]) -> &'a T {
        &options[self.0.usize(..options.len())]
    }

    /// Keeps each option with the given probability.
    pub fn subset<T>(&mut self, options: impl IntoIterator<Item = T>, probability: f64) -> Vec<T> {
        options.into_iter().filter(|_| self.chance(probability)).collect()
    }

    /// From `fewest` to `most` different options, in random order.
    pub fn sample<T>(&mut self, options: impl Into<Vec<T>>, fewest: usize, most: usize) -> Vec<T> {
        let mut options = options.into();
        self.0.shuffle(&mut options);
        options.truncate(self.between(fewest, most));
        options
    }

    /// From one to `most` results of `make`.
    pub fn several<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.between(1, most)).map(|_| make(self)).collect()
    }

    /// A map that has each key with its probability, and then one of its values.
    pub fn map(&mut self, entries: &[(&str, f64, &[&str])]) -> Value {
        let mut map = Map::new();
        for (key, probability, values) in entries {
            if self.chance(*probability) {
                map.insert((*key).to_owned(), (*self.pick_from(values)).into());
            }
        }
        map.into()
    }
}
