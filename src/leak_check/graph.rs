//! Which blocks point to which, and the walks that give each block its state. They take linear time, and none
//! recurses.

use bytemuck::Zeroable;

use super::index::BlockId;
use super::obstacle::Obstacle;
use super::ranges::{large_table, push};
use crate::sys::{PageVec, Pages};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
pub struct State(u32);

impl State {
    pub const UNREACHED: Self = Self(0);
    pub const REACHABLE: Self = Self(1);
    pub const DIRECT: Self = Self(2);
    /// The block is lost, and another lost block points to it. In a cycle, one block counts as direct.
    pub const INDIRECT: Self = Self(3);
    /// The block is not this program's loss: the runtime keeps it, or the parent process made it.
    pub const UNCOUNTED: Self = Self(4);
    /// These two are lost, and not yet known to be direct or indirect. A walk began at a leader, and came to its
    /// followers.
    const LEADER: Self = Self(5);
    const FOLLOWER: Self = Self(6);
    const FIRST_SUPPRESSED: u32 = 7;

    /// The state of a block that is hidden by the suppression with this index.
    pub fn suppressed(pattern: usize) -> Self {
        Self(Self::FIRST_SUPPRESSED + pattern as u32)
    }

    pub fn pattern(self) -> Option<usize> {
        self.0.checked_sub(Self::FIRST_SUPPRESSED).map(|pattern| pattern as usize)
    }
}

/// A step along a list costs one cache miss, since a block's state and its first pointer lie together.
#[derive(Clone, Copy, Zeroable)]
struct Node {
    state: State,
    /// The first block that this one points to, or the block itself if it points to no other.
    first_target: BlockId,
    /// Where its further pointers end in `targets`. They begin where those of the block before end.
    targets_end: usize,
}

pub struct Graph {
    nodes: Pages<Node>,
    targets: PageVec<BlockId>,
    /// The block whose pointers are being added, and the last of those.
    current: BlockId,
    last_target: BlockId,
    /// The blocks that a walk has yet to visit. No block is on it twice, so it cannot overflow.
    pending: Pages<BlockId>,
}

impl Graph {
    pub fn new(blocks: usize) -> Result<Self, Obstacle> {
        let (mut nodes, pending) = (large_table::<Node>(blocks)?, Pages::new(blocks + 1).ok_or(Obstacle::NoMemory)?);
        (0..).zip(nodes.iter_mut()).for_each(|(block, node)| node.first_target = block);
        Ok(Self { nodes, targets: PageVec::EMPTY, current: 0, last_target: 0, pending })
    }

    /// The state of each block, in the order of the blocks.
    pub fn states(&mut self) -> impl Iterator<Item = &mut State> {
        self.nodes.iter_mut().map(|node| &mut node.state)
    }

    pub fn add_root(&mut self, target: BlockId) {
        self.nodes[target as usize].state = State::REACHABLE;
    }

    /// Adds a pointer to the block that is being read. Blocks are read in order.
    #[inline(always)]
    pub fn add_pointer(&mut self, target: BlockId) -> Result<(), Obstacle> {
        let first_target = &mut self.nodes[self.current as usize].first_target;
        match std::mem::replace(&mut self.last_target, target) {
            last if target == last || target == self.current => {}
            _ if *first_target == self.current => *first_target = target,
            _ => push(&mut self.targets, target)?,
        }
        Ok(())
    }

    pub fn end_block(&mut self) {
        self.nodes[self.current as usize].targets_end = self.targets.len();
        self.current += 1;
        self.last_target = self.current;
    }

    /// Passes each state for which `is_chosen` holds on to the unreached blocks that its block leads to.
    pub fn spread(&mut self, is_chosen: impl Fn(State) -> bool) {
        for block in 0..self.nodes.len() {
            let state = self.nodes[block].state;
            if is_chosen(state) {
                self.flood(block, state, &[State::UNREACHED]);
            }
        }
    }

    /// Makes every block that is still unreached direct or indirect.
    pub fn sort_the_lost(&mut self) {
        // No leader leads to a later one. So going backwards, one that nothing has reached by its turn is direct.
        for block in 0..self.nodes.len() {
            if self.nodes[block].state == State::UNREACHED {
                self.nodes[block].state = State::LEADER;
                self.flood(block, State::FOLLOWER, &[State::UNREACHED]);
            }
        }
        for block in (0..self.nodes.len()).rev() {
            if self.nodes[block].state == State::LEADER {
                self.nodes[block].state = State::DIRECT;
                self.flood(block, State::INDIRECT, &[State::LEADER, State::FOLLOWER]);
            }
        }
    }

    /// Gives `state` to all that `from` leads to through blocks in one of the `open` states.
    #[inline(always)]
    fn flood(&mut self, from: usize, state: State, open: &[State]) {
        let mut count = 1;
        self.pending[0] = from as BlockId;
        while count > 0 {
            count -= 1;
            let block = self.pending[count] as usize;
            let targets_start = block.checked_sub(1).map_or(0, |before| self.nodes[before].targets_end);
            let Node { first_target, targets_end, .. } = self.nodes[block];
            for &target in [first_target].iter().chain(&self.targets[targets_start..targets_end]) {
                if open.contains(&self.nodes[target as usize].state) {
                    self.nodes[target as usize].state = state;
                    self.pending[count] = target;
                    count += 1;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BLOCKS: usize = 12;

    proptest! {
        #![proptest_config(heapprof_testkit::seeded(300))]

        #[test]
        fn agrees_with_the_transitive_closure(
            pointers in prop::collection::vec(prop::collection::vec(0..BLOCKS, 0..3), BLOCKS), root in 0..BLOCKS,
        ) {
            let mut graph = Graph::new(BLOCKS).unwrap();
            let mut leads = [[false; BLOCKS]; BLOCKS];
            for (block, targets) in pointers.iter().enumerate() {
                leads[block][block] = true;
                for &target in targets {
                    leads[block][target] = true;
                    graph.add_pointer(target as BlockId).unwrap();
                }
                graph.end_block();
            }
            for step in 0..BLOCKS.pow(3) {
                let (through, from, to) = (step / BLOCKS / BLOCKS, step / BLOCKS % BLOCKS, step % BLOCKS);
                leads[from][to] |= leads[from][through] && leads[through][to];
            }
            graph.add_root(root as BlockId);
            graph.spread(|state| state == State::REACHABLE);
            graph.sort_the_lost();

            for (block, &mut state) in graph.states().enumerate() {
                let mut others = (0..BLOCKS).filter(|&other| other != block && leads[other][block]);
                let expected = match () {
                    _ if leads[root][block] => State::REACHABLE,
                    _ if others.all(|other| other > block && leads[block][other]) => State::DIRECT,
                    _ => State::INDIRECT,
                };
                prop_assert_eq!(state, expected);
            }
        }
    }
}
