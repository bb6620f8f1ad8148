//! Pieces of messages about what a document says.

/// Longer than any name that Kubernetes would call short, and it bounds the cost of a suggestion.
const MAX_QUOTED_CHARS: usize = 80;

/// Text from a document, made safe for one line of a log or a terminal.
pub fn excerpt(text: &str) -> String {
    let mut characters = text.chars();
    let start: String = characters.by_ref().take(MAX_QUOTED_CHARS).collect();
    format!("{}{}", start.escape_debug(), if characters.next().is_some() { "..." } else { "" })
}

pub fn quoted(text: &str) -> String {
    format!("\"{}\"", excerpt(text))
}

/// `; did you mean "X"?` for the nearest candidate, or nothing if none is near.
pub fn did_you_mean<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(given, candidates).map_or_else(String::new, |it| format!("; did you mean {it:?}?"))
}

pub fn nearest<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const NEAR_ENOUGH: f64 = 0.6;
    if given.len() > MAX_QUOTED_CHARS {
        return None;
    }
    let given = given.to_lowercase();
    let likeness = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let by_edits = strsim::normalized_damerau_levenshtein(&given, &candidate);
        // People shorten long names: BalancedAllocation, MostRequested.
        let is_part = given.len() >= 4 && candidate.contains(&given);
        if is_part && candidate.starts_with(&given) {
            // A name cut short is likelier than a slip that happens to be near another name.
            1.0 + by_edits
        } else if is_part {
            by_edits.max(NEAR_ENOUGH + by_edits / 4.0)
        } else {
            by_edits
        }
    };
    let scored = candidates.into_iter().map(|candidate| (likeness(candidate), candidate));
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (best.0 >= NEAR_ENOUGH).then_some(best.1)
}

pub fn join<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
