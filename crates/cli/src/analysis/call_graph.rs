//! A call graph that is small enough to read.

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
    /// Functions that are not drawn lie between the two, in some of the stacks.
    pub skips: bool,
}

pub struct CallGraph {
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    /// How many functions there were to choose from.
    pub functions: usize,
    pub whole: i64,
}

type Path = (Vec<Name>, i64);

impl CallGraph {
    pub fn of(figures: &Figures, max_nodes: usize) -> Self {
        let paths = figures.paths();
        let whole = functions::whole(figures);
        let negligible = (whole as f64 * NEGLIGIBLE) as u64;
        let mut shares: FxHashMap<_, _> = functions::shares(figures, |site| Some(site.label)).into_iter().collect();
        // Against a base, a caller's growth and shrinkage may cancel, and it still belongs in the picture.
        let mut nodes: Vec<_> = (paths.iter().flat_map(|(path, _)| path).collect::<FxHashSet<_>>().into_iter())
            .map(|&name| Node { name, share: shares.remove(&name).unwrap_or_default() })
            .collect();
        nodes.sort_by_key(|node| (Reverse(weight(node)), &figures.stacks[node.name]));

        let functions = nodes.len();
        if functions > max_nodes {
            let weighty = nodes.partition_point(|node| weight(node) >= negligible);
            nodes.truncate(if weighty == 0 { functions } else { weighty.max(max_nodes / 2) });
            keep_most_telling(&mut nodes, &paths, figures, max_nodes);
        }
        let drawn: FxHashSet<_> = nodes.iter().map(|node| node.name).collect();
        let mut edges = edges(&paths, |name| drawn.contains(&name));
        if edges.len() > max_nodes {
            thin(&mut edges, negligible, max_nodes.saturating_mul(3) / 2);
        }
        Self { nodes, edges, functions, whole }
    }
}

fn weight(node: &Node) -> u64 {
    node.share.cum.unsigned_abs().max(node.share.flat.unsigned_abs())
}

/// The largest functions are mostly links of one long chain. Those where value arises, parts or meets say more.
fn keep_most_telling(nodes: &mut Vec<Node>, paths: &[Path], figures: &Figures, count: usize) {
    let (mut largest_in, mut largest_out) = (FxHashMap::default(), FxHashMap::default());
    for edge in edges(paths, |_| true) {
        largest_in.entry(edge.callee).or_insert(edge.value.unsigned_abs());
        largest_out.entry(edge.caller).or_insert(edge.value.unsigned_abs());
    }
    let sites = figures.stacks.site_of_each_label();
    nodes.sort_by_cached_key(|node| {
        let all = weight(node);
        let besides = |largest: &FxHashMap<Name, u64>| all.saturating_sub(largest.get(&node.name).map_or(0, |&v| v));
        let meeting = if largest_in.contains_key(&node.name) { besides(&largest_in) } else { 0 };
        let is_named = sites[node.name.0 as usize].is_some_and(|site| site.is_named);
        let branching = besides(&largest_out) as f64 + meeting as f64 / 2.0;
        let telling = if is_named { branching + all as f64 / 8.0 } else { branching / 2.0 };
        Reverse((telling + node.share.flat.unsigned_abs() as f64) as u64)
    });
    nodes.truncate(count);
}

/// The calls between the functions that are drawn, the largest first.
fn edges(paths: &[Path], is_drawn: impl Fn(Name) -> bool) -> Vec<Edge> {
    let mut edges = FxHashMap::default();
    for (index, (path, value)) in paths.iter().enumerate() {
        let mut above = None;
        for (depth, &callee) in path.iter().enumerate().filter(|&(_, &name)| is_drawn(name)) {
            if let Some((caller_depth, caller)) = above.replace((depth, callee)).filter(|&(_, name)| name != callee) {
                let new = (Edge { caller, callee, value: 0, skips: false }, usize::MAX);
                let (edge, last_path) = edges.entry((caller, callee)).or_insert(new);
                edge.skips |= depth > caller_depth + 1;
                if std::mem::replace(last_path, index) != index {
                    add(&mut edge.value, *value);
                }
            }
        }
    }
    let mut edges: Vec<_> = edges.into_values().map(|(edge, _)| edge).collect();
    edges.sort_by_key(|edge| (Reverse(edge.value.unsigned_abs()), edge.caller, edge.callee));
    edges
}

/// Keeps each function's largest caller, and of the other calls the largest, up to about `limit` in all.
fn thin(edges: &mut Vec<Edge>, negligible: u64, limit: usize) {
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
