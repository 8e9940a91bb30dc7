//! The second rule: files that depend on each other in a ring all lie directly in one folder.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use super::{Graph, Import};

/// For each file, its first import of each file whose code it uses.
type Edges<'a> = BTreeMap<&'a Path, BTreeMap<&'a Path, &'a Import>>;

/// The shortest cycle through each import that leaves its folder and is part of one, shortest first.
///
/// A strongly connected component spans two folders exactly if it has such an import.
pub fn cycles_across_folders(graph: &Graph) -> Vec<String> {
    let mut edges = Edges::new();
    for import in graph.imports.iter().filter(|import| import.uses_code) {
        edges.entry(&import.file).or_default().entry(&import.defining_file).or_insert(import);
    }
    let all_edges = edges.values().flat_map(BTreeMap::values);
    let crossing = all_edges.filter(|import| import.file.parent() != import.defining_file.parent());
    let mut cycles: Vec<_> = crossing.filter_map(|import| shortest_cycle(&edges, import)).collect();
    cycles.sort_by_key(Vec::len);
    let mut reported = BTreeSet::new();
    cycles.retain(|cycle| reported.insert(cycle.iter().map(|import| &import.file).collect::<BTreeSet<_>>()));
    cycles.iter().map(|cycle| describe(cycle)).collect()
}

fn shortest_cycle<'a>(edges: &Edges<'a>, first: &'a Import) -> Option<Vec<&'a Import>> {
    let mut visited = BTreeSet::new();
    let mut routes = VecDeque::from([vec![first]]);
    while let Some(route) = routes.pop_front() {
        let end = route[route.len() - 1].defining_file.as_path();
        if end == first.file {
            return Some(route);
        }
        if visited.insert(end) {
            let onward = edges.get(end).into_iter().flat_map(BTreeMap::values);
            routes.extend(onward.map(|&import| [&route[..], &[import]].concat()));
        }
    }
    None
}

fn describe(cycle: &[&Import]) -> String {
    let files = cycle.iter().chain(&cycle[..1]).map(|import| import.file.display().to_string());
    let imports: String = cycle.iter().map(|import| format!("\n    {import}")).collect();
    format!("a cycle crosses a folder: {}{imports}", files.collect::<Vec<_>>().join(" -> "))
}
