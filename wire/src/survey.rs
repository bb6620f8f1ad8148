//! A shard's answer to one query.

use berth_engine::protocol::{Candidate, Class, Survey, Traits};
use berth_engine::{NodeId, Reasons, Tally};
use berth_proto as proto;

use crate::Malformed;

pub fn encode_survey(survey: &Survey) -> proto::Survey {
    let class = |class: &Class| proto::Class {
        example: class.example.0,
        size: class.size,
        counts: class.counts.to_vec(),
        rejection: class.traits.rejection.0,
        disliked_taints: class.traits.disliked_taints,
        preference: class.traits.preference,
        selected: class.traits.selected,
        tolerated: class.traits.tolerated,
        nodes: class.candidates.iter().map(|candidate| candidate.node.0).collect(),
        scores: class.candidates.iter().map(|candidate| candidate.score).collect(),
    };
    let rejection = |&(reasons, nodes): &(Reasons, i64)| proto::Rejection {
        reasons: reasons.0,
        nodes: nodes as u32,
    };
    proto::Survey {
        classes: survey.classes.iter().map(class).collect(),
        rejections: survey.rejected.0.iter().map(rejection).collect(),
    }
}

pub fn decode_survey(survey: proto::Survey) -> Result<Survey, Malformed> {
    let class = |class: proto::Class| {
        if class.nodes.len() != class.scores.len() {
            return Err(Malformed("a class has more nodes than scores, or fewer"));
        }
        let candidates = class
            .nodes
            .iter()
            .zip(class.scores)
            .map(|(node, score)| Candidate { node: NodeId(*node), score });
        Ok(Class {
            example: NodeId(class.example),
            traits: Traits {
                rejection: Reasons(class.rejection),
                disliked_taints: class.disliked_taints,
                preference: class.preference,
                selected: class.selected,
                tolerated: class.tolerated,
            },
            counts: class.counts.into(),
            size: class.size,
            candidates: candidates.collect(),
        })
    };
    let rejections = survey
        .rejections
        .iter()
        .map(|rejection| (Reasons(rejection.reasons), rejection.nodes.into()));
    Ok(Survey {
        rejected: Tally(rejections.collect()),
        classes: survey.classes.into_iter().map(class).collect::<Result<_, _>>()?,
    })
}
