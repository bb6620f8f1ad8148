//! The batched, sharded, vectorised path decides as the plain reference does, messages included.

use std::sync::Arc;

use berth_engine::model::Pod;
use berth_engine::reference::{Input, World};
use berth_engine::{Framework, Kernel};

use crate::build::PodExt;
use crate::generate::Dice;
use crate::rig::{Rig, Shape};

/// `BERTH_SEEDS=FIRST-LAST` runs others.
fn seeds() -> std::ops::RangeInclusive<u64> {
    let range = std::env::var("BERTH_SEEDS").unwrap_or_else(|_| "1-200".into());
    let (first, last) = range.split_once('-').unwrap_or((&range, &range));
    first.parse().unwrap()..=last.parse().unwrap()
}

#[test]
fn every_shape_decides_as_the_reference_while_the_cluster_changes() {
    let (mut placed, mut refused) = (0, 0);
    for seed in seeds() {
        let dice = &mut Dice(fastrand::Rng::with_seed(seed));
        let framework = Arc::new(Framework::new(dice.policy()));
        let mut input = dice.cluster();
        let shape = Shape {
            workers: dice.pick(&[1, 2, 3, 8]),
            batch: dice.pick(&[1, 5, 32, 256, 256]),
            depth: dice.pick(&[None, None, Some(0), Some(3)]),
            kernel: dice.pick(&[
                Kernel::Vectorised,
                Kernel::Vectorised,
                Kernel::Portable,
                Kernel::Integer,
            ]),
        };
        let mut rig = Rig::new(&framework, &input, shape);
        let templates: Vec<_> = (0..dice.0.usize(1..16)).map(|_| dice.pod()).collect();
        for wave in 0..4 {
            let pods: Vec<Pod> = (0..50)
                .map(|_| if dice.chance(85) { dice.pick(&templates) } else { dice.pod() })
                .collect();
            let got = rig.schedule(&pods);
            let mut world = World::new(&input);
            for (number, (pod, got)) in pods.iter().zip(&got).enumerate() {
                let profile = framework.policy().profile_index(&pod.scheduler_name).unwrap();
                let want = world.place(&framework, profile, pod);
                assert_eq!(
                    *got, want,
                    "wave {wave}, pod {number}, {shape:?}; replay with BERTH_SEEDS={seed}\n{pod:#?}"
                );
                *(if got.is_ok() { &mut placed } else { &mut refused }) += 1;
            }
            input.pods.extend(
                pods.into_iter().zip(got).filter_map(|(pod, node)| Some(pod.on(&node.ok()?))),
            );
            (0..dice.0.usize(..12)).for_each(|_| disturb(dice, &mut input, &mut rig));
        }
    }
    assert!(
        placed + refused < 10_000 || (placed > refused / 2 && refused > placed / 20),
        "{placed} placed, {refused} refused"
    );
}

/// Makes one change, to the reference's input and the rig alike.
fn disturb(dice: &mut Dice, input: &mut Input, rig: &mut Rig) {
    match dice.0.u8(..10) {
        0..3 if !input.pods.is_empty() => {
            let position = dice.0.usize(..input.pods.len());
            input.pods.remove(position);
            rig.state.remove_resident(rig.residents.remove(position));
        }
        3 if !input.nodes.is_empty() => {
            let node = input.nodes.remove(dice.0.usize(..input.nodes.len().min(6)));
            rig.state.remove_node(&node.name);
        }
        4 | 5 => {
            let number = dice.0.usize(..8);
            let node = dice.node(number, false);
            input.nodes.retain(|other| other.name != node.name);
            input.nodes.push(node.clone());
            rig.state.put_node(node);
        }
        6 => {
            let namespace = &mut input.namespaces[dice.0.usize(..3)];
            namespace.labels = dice.team();
            rig.state.set_namespace(namespace.name.clone(), Some(namespace.labels.clone()));
        }
        7 => {
            let group = dice.group();
            input.groups.retain(|other| (other.kind, &other.id) != (group.kind, &group.id));
            if dice.chance(50) {
                input.groups.push(group.clone());
                rig.state.put_group(group);
            } else {
                rig.state.remove_group(group.kind, group.id);
            }
        }
        8 => rig.move_partitions(),
        _ => rig.state.trim_caches(),
    }
}
