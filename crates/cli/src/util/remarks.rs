//! Says a remark that holds for many processes once, with their pids.

use std::collections::BTreeSet;

/// A list of pids is cut after this many pids and ranges.
const ITEMS_NAMED: usize = 12;

/// Turns remarks, each with the pids that it holds for, into one line for each different remark, such as
/// `pids 7, 9 and 20-28: REMARK`. A remark without pids stands alone. The order is that of first appearance.
pub fn once_each<Pids: IntoIterator<Item = u32>>(remarks: impl IntoIterator<Item = (String, Pids)>) -> Vec<String> {
    let mut merged: Vec<(String, Vec<u32>)> = Vec::new();
    for (remark, pids) in remarks {
        match merged.iter_mut().find(|(known, _)| *known == remark) {
            Some((_, known_pids)) => known_pids.extend(pids),
            None => merged.push((remark, Vec::from_iter(pids))),
        }
    }
    let line = |(remark, pids): (String, Vec<u32>)| match pids[..] {
        [] => remark,
        _ => format!("{}: {remark}", name_pids(pids)),
    };
    merged.into_iter().map(line).collect()
}

/// Names processes as in `pid 7`, or `pids 7, 9 and 20-28`. A very long list ends in `and 40 more`.
pub fn name_pids(pids: impl IntoIterator<Item = u32>) -> String {
    let pids = Vec::from_iter(BTreeSet::from_iter(pids));
    let runs = pids.chunk_by(|left, right| left + 1 == *right);
    // Two pids in a row read better as two pids than as a range.
    let items: Vec<_> = runs.flat_map(|run| run.chunks(if run.len() > 2 { run.len() } else { 1 })).collect();
    let (named, others) = items.split_at(items.len().min(ITEMS_NAMED));
    let word = |item: &&[u32]| match item {
        [first, .., last] => format!("{first}-{last}"),
        _ => item[0].to_string(),
    };
    let mut words: Vec<_> = named.iter().map(word).collect();
    if !others.is_empty() {
        words.push(format!("{} more", others.concat().len()));
    }
    format!("{} {}", if pids.len() == 1 { "pid" } else { "pids" }, join_with_and(&words))
}

/// Joins words as in `a, b and c`.
pub fn join_with_and(words: &[String]) -> String {
    match words {
        [before @ .., last] if !before.is_empty() => format!("{} and {last}", before.join(", ")),
        _ => words.concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_become_ranges_and_long_lists_are_cut() {
        assert_eq!(name_pids([7, 7]), "pid 7");
        assert_eq!(name_pids([22, 8, 7, 20, 21]), "pids 7, 8 and 20-22");
        let even_pids = name_pids((1..=20).map(|half| 2 * half).chain(100..200));
        assert_eq!(even_pids, "pids 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24 and 108 more");
    }

    #[test]
    fn each_remark_is_said_once() {
        let remarks = [("B", vec![2]), ("A", vec![]), ("B", vec![1]), ("C", vec![2]), ("A", vec![])];
        let lines = once_each(remarks.map(|(remark, pids)| (remark.to_owned(), pids)));
        assert_eq!(lines, ["pids 1 and 2: B", "A", "pid 2: C"]);
    }
}
