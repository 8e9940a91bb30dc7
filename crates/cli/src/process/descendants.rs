//! Finds the descendants of processes, in successive listings of `/proc`.

use std::fs;

use heapprof_format::procfs::Stat;
use rustc_hash::{FxHashMap, FxHashSet};

/// Tells a process from a later one that is given its pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessKey {
    /// In clock ticks since the machine booted. It comes first, so that older processes sort first.
    pub start_time: u64,
    pub pid: u32,
}

/// One process of a listing.
#[derive(Clone, Copy)]
pub struct Listed {
    pub key: ProcessKey,
    pub parent: u32,
    session: u32,
}

impl Listed {
    /// Parses the process's `stat` file.
    pub fn parse(pid: u32, stat: &[u8]) -> Option<Self> {
        let stat = Stat::parse(stat)?;
        let key = ProcessKey { start_time: stat.start_time()?, pid };
        Some(Self { key, parent: stat.parent()?, session: stat.session()? })
    }
}

/// Lists every process. This reads all of `/proc`, because not every kernel has the `children` file.
pub fn list_processes() -> Vec<Listed> {
    let entries = fs::read_dir("/proc").into_iter().flatten().map_while(Result::ok);
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(|pid| Listed::parse(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?)).collect()
}

/// Lists the processes whose parent is `parent`.
pub fn children_of(parent: u32) -> Vec<u32> {
    list_processes().iter().filter(|listed| listed.parent == parent).map(|listed| listed.key.pid).collect()
}

/// What one search for descendants hands on to the next.
#[derive(Clone, Default)]
pub struct Descendants {
    /// The sessions that a member of the tree began. A session is entered only by birth, so all its processes descend
    /// from that member. This finds the orphans whose parents were never seen.
    sessions: FxHashSet<u32>,
}

impl Descendants {
    /// Returns the processes in `listing` that descend from the `known` ones, and are not among them.
    pub fn find_new(&mut self, known: &FxHashSet<ProcessKey>, listing: &[Listed]) -> Vec<ProcessKey> {
        let (mut by_parent, mut by_session) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, Vec<_>>::default());
        for listed in listing {
            by_parent.entry(listed.parent).or_default().push(listed);
            by_session.entry(listed.session).or_default().push(listed);
        }
        // The number of an empty session may be given out again.
        self.sessions.retain(|session| by_session.contains_key(session));

        let is_start = |listed: &&Listed| known.contains(&listed.key) || self.sessions.contains(&listed.session);
        let mut waiting: Vec<_> = listing.iter().filter(is_start).collect();
        let mut found = FxHashSet::default();
        while let Some(member) = waiting.pop() {
            let ProcessKey { pid, start_time } = member.key;
            if !found.insert(member.key) {
                continue;
            }
            // A listing takes time, so an older process may name an earlier holder of this pid as its parent.
            let children = by_parent.get(&pid).into_iter().flatten();
            waiting.extend(children.filter(|child| child.key.start_time >= start_time));
            if member.session == pid && self.sessions.insert(pid) {
                waiting.extend(&by_session[&pid]);
            }
        }
        found.difference(known).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the pid and the start time of each known process, and those with the parent and session of each listed one.
    fn new_pids(search: &mut Descendants, known: &[(u32, u64)], listing: &[(u32, u64, u32, u32)]) -> Vec<u32> {
        let known = known.iter().map(|&(pid, start_time)| ProcessKey { start_time, pid }).collect();
        let listed =
            |&(pid, start_time, parent, session)| Listed { key: ProcessKey { start_time, pid }, parent, session };
        let listing: Vec<_> = listing.iter().map(listed).collect();
        let mut pids: Vec<_> = search.find_new(&known, &listing).iter().map(|key| key.pid).collect();
        pids.sort_unstable();
        pids
    }

    #[test]
    fn a_reused_pid_brings_neither_itself_nor_its_children() {
        let listing = [(10, 5, 1, 1), (11, 90, 1, 1), (12, 91, 11, 1), (13, 92, 10, 1), (3, 93, 13, 1)];
        assert_eq!(new_pids(&mut Descendants::default(), &[(10, 5), (11, 6)], &listing), [3, 13]);
    }

    #[test]
    fn a_session_holds_its_orphans_until_it_is_empty() {
        let mut search = Descendants::default();
        assert_eq!(new_pids(&mut search, &[(10, 5)], &[(10, 5, 1, 10), (12, 7, 1, 10), (13, 8, 1, 1)]), [12]);
        assert_eq!(new_pids(&mut search, &[], &[(14, 9, 1, 10)]), [14]);
        assert_eq!(new_pids(&mut search, &[], &[(13, 8, 1, 1)]), [0; 0]);
        assert_eq!(new_pids(&mut search, &[], &[(10, 99, 1, 10)]), [0; 0]);
    }
}
