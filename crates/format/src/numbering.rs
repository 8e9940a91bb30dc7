//! Writes profiles under the next free numbered name, so that none replaces another. The caller supplies the I/O.

use std::borrow::Borrow;

use crate::file_name::{self, DumpKind};

/// The files whose paths begin with one prefix. Each is known by its suffix, which is the rest of its name.
///
/// `Contents` is what a file is made from: its bytes, or something that can write them.
pub trait Prefix<Contents: ?Sized = [u8]> {
    type Path;
    type Error;

    fn exists(&self, suffix: &str) -> bool;

    /// Writes a new file, whole or not at all, and returns its path. Returns `None` if the name is taken.
    fn create(&self, suffix: &str, contents: &Contents) -> Result<Option<Self::Path>, Self::Error>;
}

/// Writes the files of one dump, each given with its extension, under this sequence number, and returns their paths.
///
/// Returns `None` if the number is taken. The caller then tries its next one.
pub fn try_write_dump<C: ?Sized, P: Prefix<C>>(
    prefix: &P,
    pid: u32,
    sequence: u32,
    kind: DumpKind,
    files: &[(&str, impl Borrow<C>)],
) -> Result<Option<Vec<P::Path>>, P::Error> {
    let suffix = |extension| file_name::dump_suffix(pid, sequence, kind, extension);
    // Readers take two files that differ only in extension for one dump, so both names must be free.
    if prefix.exists(&suffix(file_name::PPROF)) || prefix.exists(&suffix(file_name::HEAP)) {
        return Ok(None);
    }
    let mut paths = Vec::new();
    for (extension, contents) in files {
        let Some(path) = prefix.create(&suffix(extension), contents.borrow())? else { return Ok(None) };
        paths.push(path);
    }
    Ok(Some(paths))
}

/// Writes a process's final CPU profile, and returns its path. Containers repeat pids, so a taken name gets a number.
pub fn write_final_cpu<C: ?Sized, P: Prefix<C>>(prefix: &P, pid: u32, contents: &C) -> Result<P::Path, P::Error> {
    let mut attempt = 0;
    loop {
        if let Some(path) = prefix.create(&file_name::cpu_suffix(pid, attempt), contents)? {
            return Ok(path);
        }
        attempt += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::BTreeSet;

    use super::*;

    impl Prefix for RefCell<BTreeSet<String>> {
        type Path = String;
        type Error = ();

        fn exists(&self, suffix: &str) -> bool {
            self.borrow().contains(suffix)
        }

        fn create(&self, suffix: &str, _: &[u8]) -> Result<Option<String>, ()> {
            Ok(self.borrow_mut().insert(suffix.into()).then(|| suffix.into()))
        }
    }

    #[test]
    fn a_number_is_taken_by_a_file_of_either_format() {
        let folder = RefCell::new(BTreeSet::from([".7.0.f.heap".to_owned()]));
        let write = |sequence| try_write_dump(&folder, 7, sequence, DumpKind::Final, &[(file_name::PPROF, [])]);
        assert_eq!(write(0), Ok(None));
        assert_eq!(write(1), Ok(Some(vec![".7.1.f.pb.gz".into()])));
        assert_eq!(folder.borrow().len(), 2);
    }

    #[test]
    fn a_second_cpu_profile_of_a_pid_gets_a_number() {
        let folder = RefCell::new(BTreeSet::new());
        assert_eq!(write_final_cpu(&folder, 7, &[][..]), Ok(".7.cpu.pb.gz".into()));
        assert_eq!(write_final_cpu(&folder, 7, &[][..]), Ok(".7.1.cpu.pb.gz".into()));
    }
}
