//! Builds a call graph, and prunes it until it is small enough to read.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::functions::{self, Share};
use super::{Figures, Name, add};

/// When there are too many functions or calls to draw, those under this part of the whole go first.
const NEGLIGIBLE: f64 = 0.005;

pub struct Node {
    pub name: Name,
    pub share: Share,
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub caller: Name,
    pub callee: Name,
    pub value: i64,
    /// Whether, in some of the stacks, functions that are not drawn lie between the two.
    pub skips: bool,
}

pub struct CallGraph {
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    /// How many functions there were to choose from.
    pub functions: usize,
    /// The figure that percentages are of.
    pub whole: i64,
}

/// A stack's labels, outermost first, and its value.
type Path = (Vec<Name>, i64);

impl CallGraph {
    pub fn of(figures: &Figures, max_nodes: usize) -> Self {
        let paths = figures.paths();
        let whole = functions::whole(figures);
        let negligible = (whole as f64 * NEGLIGIBLE) as u64;
        let mut shares: FxHashMap<_, _> = functions::shares(figures, |site| Some(site.label)).into_iter().collect();
        // Against a base, a caller's growth and shrinkage may cancel, and it still belongs in the picture.
        let names: FxHashSet<_> = paths.iter().flat_map(|(path, _)| path).collect();
        let node = |&name: &Name| Node { name, share: shares.remove(&name).unwrap_or_default() };
        let mut nodes: Vec<_> = names.into_iter().map(node).collect();
        nodes.sort_by_key(|node| (Reverse(weight(node)), &figures.stacks[node.name]));

        let functions = nodes.len();
        if functions > max_nodes {
            let significant = nodes.partition_point(|node| weight(node) >= negligible);
            nodes.truncate(if significant == 0 { functions } else { significant.max(max_nodes / 2) });
            keep_most_informative(&mut nodes, &paths, figures, max_nodes);
        }
        let drawn: FxHashSet<_> = nodes.iter().map(|node| node.name).collect();
        let mut edges = edges(&paths, |name| drawn.contains(&name));
        if edges.len() > max_nodes {
            prune_edges(&mut edges, negligible, max_nodes.saturating_mul(3) / 2);
        }
        Self { nodes, edges, functions, whole }
    }
}

fn weight(node: &Node) -> u64 {
    node.share.cum.unsigned_abs().max(node.share.flat.unsigned_abs())
}

/// Keeps the `count` nodes that say the most. The largest functions are mostly links of one long chain, so this prefers
/// those that allocate themselves, or where calls fan out or fan in.
fn keep_most_informative(nodes: &mut Vec<Node>, paths: &[Path], figures: &Figures, count: usize) {
    let (mut largest_in, mut largest_out) = (FxHashMap::default(), FxHashMap::default());
    for edge in edges(paths, |_| true) {
        largest_in.entry(edge.callee).or_insert(edge.value.unsigned_abs());
        largest_out.entry(edge.caller).or_insert(edge.value.unsigned_abs());
    }
    let sites = figures.stacks.site_of_each_label();
    nodes.sort_by_cached_key(|node| {
        let total = weight(node);
        // What does not pass through a node's largest edge shows how much the calls spread there.
        let beyond = |largest: &u64| total.saturating_sub(*largest);
        let fan_in = largest_in.get(&node.name).map_or(0, beyond);
        let fan_out = largest_out.get(&node.name).map_or(total, beyond);
        let branching = fan_out as f64 + fan_in as f64 / 2.0;
        let is_named = sites[node.name.0 as usize].is_some_and(|site| site.is_named);
        let score = if is_named { branching + total as f64 / 8.0 } else { branching / 2.0 };
        Reverse((score + node.share.flat.unsigned_abs() as f64) as u64)
    });
    nodes.truncate(count);
}

/// Returns the calls between the functions that are drawn, the largest first.
fn edges(paths: &[Path], is_drawn: impl Fn(Name) -> bool) -> Vec<Edge> {
    let mut edges = FxHashMap::default();
    for (index, (path, value)) in paths.iter().enumerate() {
        let drawn: Vec<_> = path.iter().copied().enumerate().filter(|&(_, name)| is_drawn(name)).collect();
        for (&(caller_depth, caller), &(callee_depth, callee)) in drawn.iter().zip(drawn.iter().skip(1)) {
            if caller == callee {
                continue;
            }
            let new = (Edge { caller, callee, value: 0, skips: false }, usize::MAX);
            let (edge, last_path) = edges.entry((caller, callee)).or_insert(new);
            edge.skips |= callee_depth > caller_depth + 1;
            // A recursive path can hold a call several times, and counts for it once.
            if std::mem::replace(last_path, index) != index {
                add(&mut edge.value, *value);
            }
        }
    }
    let mut edges: Vec<_> = edges.into_values().map(|(edge, _)| edge).collect();
    edges.sort_by_key(|edge| (Reverse(edge.value.unsigned_abs()), edge.caller, edge.callee));
    edges
}

/// Keeps each function's largest caller, and of the other calls the largest, up to about `limit` in all.
fn prune_edges(edges: &mut Vec<Edge>, negligible: u64, limit: usize) {
    let callees: FxHashSet<_> = edges.iter().map(|edge| edge.callee).collect();
    let mut spare = limit.saturating_sub(callees.len());
    let mut called = FxHashSet::default();
    edges.retain(|edge| {
        if called.insert(edge.callee) {
            return true;
        }
        let is_kept = spare > 0 && edge.value.unsigned_abs() >= negligible;
        spare -= usize::from(is_kept);
        is_kept
    });
}
