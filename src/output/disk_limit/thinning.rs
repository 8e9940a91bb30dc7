//! The order in which dumps are given up. It does no I/O, and depends on nothing but the dumps, so processes that thin at
//! the same time choose the same ones.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

/// This many of the processes that ended last keep their first and last dumps while there is anything else to remove.
/// Those of a worker that has just been killed are the ones that somebody is going to look for.
const RECENTLY_ENDED: usize = 16;

pub struct Dump {
    pub sequence: u32,
    pub time: u64,
    pub bytes: u64,
    pub is_pinned: bool,
    /// Where its files are in the caller's list.
    pub files: Range<usize>,
}

/// The dumps of one process, oldest first.
pub struct Series {
    pub dumps: Vec<Dump>,
    pub is_live: bool,
}

/// The dumps that may be removed, each list in the order in which to do so.
pub struct Plan<'a> {
    pub spare: Vec<&'a Dump>,
    /// The first and last dumps of the processes that ended recently.
    pub last_resort: Vec<&'a Dump>,
}

pub fn plan(all: &[Series]) -> Plan<'_> {
    let by_sequence = |series| inner_dumps(series, |dump| dump.sequence.into());
    let mut inner: Vec<_> = all.iter().flat_map(|series| by_sequence(series.dumps.iter().collect())).collect();
    // The processes take turns, so that all keep the same share of their dumps.
    inner.sort_by_key(|&(gap, dump)| (gap, dump.time));

    let mut ended: Vec<_> = all.iter().filter(|series| !series.is_live && !series.dumps.is_empty()).collect();
    ended.sort_by_key(|series| series.dumps.last().map(|dump| dump.time));
    let (long_ago, recently) = ended.split_at(ended.len().saturating_sub(RECENTLY_ENDED));

    // A server may have had any number of processes, so their ends are thinned like one series.
    let mut old_ends: Vec<_> = long_ago.iter().flat_map(|series| ends(&series.dumps, |dump| dump)).collect();
    old_ends.sort_by_key(|dump| dump.time);
    let outermost: Vec<_> = ends(&old_ends, |&dump| dump).collect();
    let old_ends = inner_dumps(old_ends, |dump| dump.time).into_iter().map(|(_, dump)| dump).chain(outermost);

    let recent_ends = recently.iter().flat_map(|series| ends(&series.dumps, |dump| dump));
    Plan {
        spare: from_the_larger(unpinned(inner.into_iter().map(|(_, dump)| dump)), unpinned(old_ends)),
        last_resort: unpinned(recent_ends),
    }
}

/// The first and the last of the items, or the only one.
fn ends<'a, T, R>(items: &'a [T], convert: impl Fn(&'a T) -> R) -> impl Iterator<Item = R> {
    items.first().into_iter().chain(items.last().filter(|_| items.len() > 1)).map(convert)
}

fn unpinned<'a>(dumps: impl Iterator<Item = &'a Dump>) -> Vec<&'a Dump> {
    dumps.filter(|dump| !dump.is_pinned).collect()
}

/// All but the first and the last of the dumps, which are in the order of `position`. Each comes with the gap that its
/// removal leaves, and is the one that leaves the smallest once those before it are gone.
fn inner_dumps(dumps: Vec<&Dump>, position: fn(&Dump) -> u64) -> Vec<(u64, &Dump)> {
    let is_inner = |index: usize| index > 0 && index + 1 < dumps.len();
    let mut neighbours: Vec<_> = (0..dumps.len()).map(|index| (index.saturating_sub(1), index + 1)).collect();
    let gap = |(before, after): (usize, usize)| position(dumps[after]) - position(dumps[before]);
    let candidates = (0..dumps.len()).filter(|&index| is_inner(index));
    let mut queue: BinaryHeap<_> = candidates.map(|index| Reverse((gap(neighbours[index]), index))).collect();
    let mut order = Vec::new();
    while let Some(Reverse((queued_gap, index))) = queue.pop() {
        let (before, after) = neighbours[index];
        if gap((before, after)) > queued_gap {
            // A neighbour has gone since this one was queued.
            queue.push(Reverse((gap((before, after)), index)));
            continue;
        }
        (neighbours[before].1, neighbours[after].0) = (after, before);
        order.push((queued_gap, dumps[index]));
    }
    order
}

/// Merges two orders by always taking from the one that has more bytes left, so that neither crowds the other out.
fn from_the_larger<'a>(one: Vec<&'a Dump>, other: Vec<&'a Dump>) -> Vec<&'a Dump> {
    let mut with_bytes_left = Vec::new();
    for order in [one, other] {
        let mut left: u64 = order.iter().map(|dump| dump.bytes).sum();
        for dump in order {
            with_bytes_left.push((Reverse(left), dump));
            left -= dump.bytes;
        }
    }
    with_bytes_left.sort_by_key(|&(left, _)| left);
    with_bytes_left.into_iter().map(|(_, dump)| dump).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A dump of one byte. Its time also names it.
    fn dump(sequence: u32, time: u64) -> Dump {
        Dump { sequence, time, bytes: 1, is_pinned: false, files: 0..0 }
    }

    fn thin_to(all: &mut Vec<Series>, room: usize) {
        let excess = all.iter().map(|series| series.dumps.len()).sum::<usize>().saturating_sub(room);
        let Plan { spare, last_resort } = plan(all);
        let gone: Vec<_> = spare.into_iter().chain(last_resort).take(excess).map(|dump| dump.time).collect();
        all.iter_mut().for_each(|series| series.dumps.retain(|dump| !gone.contains(&dump.time)));
        all.retain(|series| series.is_live || !series.dumps.is_empty());
    }

    fn live(count: usize) -> Vec<Series> {
        (0..count).map(|_| Series { dumps: Vec::new(), is_live: true }).collect()
    }

    #[test]
    fn series_that_grow_for_long_stay_even_and_keep_their_ends() {
        let mut all = live(3);
        for sequence in 0..2000 {
            for process in 0..3 {
                all[process].dumps.push(dump(sequence, u64::from(sequence) * 3 + process as u64));
                thin_to(&mut all, 60);
            }
            for Series { dumps, .. } in &all {
                assert_eq!((dumps[0].sequence, dumps[dumps.len() - 1].sequence), (0, sequence));
                let widest = dumps.windows(2).map(|pair| pair[1].sequence - pair[0].sequence).max().unwrap_or(0);
                assert!(widest <= 2 * sequence.div_ceil(18), "a gap of {widest} in {sequence}");
            }
        }
    }

    #[test]
    fn any_number_of_ended_processes_leave_room_for_a_live_series() {
        let mut all = live(1);
        for step in 0..2000 {
            all[0].dumps.push(dump(step, u64::from(step) * 2));
            all.push(Series { dumps: vec![dump(0, u64::from(step) * 2 + 1)], is_live: false });
            thin_to(&mut all, 100);
        }
        assert!((40..=44).contains(&all[0].dumps.len()), "{}", all[0].dumps.len());
        let ended: Vec<_> = all[1..].iter().map(|series| series.dumps[0].time / 2).collect();
        assert!(ended.ends_with(&Vec::from_iter(2000 - RECENTLY_ENDED as u64..2000)), "{ended:?}");
        assert!(ended[0] == 0 && ended.windows(2).all(|pair| pair[1] - pair[0] <= 100), "{ended:?}");
    }

    #[test]
    fn with_no_room_only_the_ends_of_live_series_and_pinned_dumps_stay() {
        let series =
            |first: u64, is_live| Series { dumps: (0..5).map(|n| dump(n, first + u64::from(n))).collect(), is_live };
        let mut all = vec![series(10, true), series(20, false), series(30, false)];
        all[2].dumps[4].is_pinned = true;
        thin_to(&mut all, 0);
        let left: Vec<_> = all.iter().flat_map(|series| &series.dumps).map(|dump| dump.time).collect();
        assert_eq!(left, [10, 14, 34]);
    }
}
