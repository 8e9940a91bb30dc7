//! `heapprof library-path`, and the cache that a library is copied to when it cannot be used in place.

mod machine;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::PathBuf;

use heapprof_testkit::{Run, Scratch, library};
use machine::{NOBODY, is_root};

/// The path that is printed for a library whose own path LD_PRELOAD cannot hold.
fn cached_path(scratch: &Scratch) -> PathBuf {
    fs::set_permissions(scratch.path(), Permissions::from_mode(0o755)).unwrap();
    fs::copy(library(), scratch.join("with space.so")).unwrap();
    let mut command = scratch.heapprof(&["library-path"]);
    command.env("HEAPPROF_LIBRARY", "with space.so").env("XDG_CACHE_HOME", scratch.join("cache"));
    let path = PathBuf::from(command.env("TMPDIR", scratch.join("tmp")).run().expect_success().stdout.trim_end());
    assert!(fs::read(&path).unwrap() == fs::read(library()).unwrap());
    path
}

#[test]
fn a_copy_that_was_changed_is_replaced() {
    let scratch = Scratch::new();
    let path = cached_path(&scratch);
    assert!(path.starts_with(scratch.join("cache/heapprof")) && path.metadata().unwrap().mode() & 0o777 == 0o644);
    let inode = path.metadata().unwrap().ino();
    assert_eq!(cached_path(&scratch).metadata().unwrap().ino(), inode);
    fs::write(&path, "damaged").unwrap();
    assert_eq!(cached_path(&scratch), path);
}

#[test]
fn a_cache_that_others_control_is_not_used() {
    for flaw in ["writable", "link", "owner"] {
        let scratch = Scratch::new();
        let cache = scratch.join("cache/heapprof");
        fs::create_dir_all(&cache).unwrap();
        match flaw {
            "writable" => fs::set_permissions(scratch.join("cache"), Permissions::from_mode(0o777)).unwrap(),
            "link" => fs::remove_dir(&cache).and_then(|()| symlink(scratch.path(), &cache)).unwrap(),
            _ if is_root() => chown(&cache, Some(NOBODY), None).unwrap(),
            _ => continue,
        }
        assert!(cached_path(&scratch).starts_with(scratch.join("tmp")), "{flaw}");
    }
}

#[test]
fn a_missing_library_is_named() {
    let scratch = Scratch::new();
    let outcome = scratch.heapprof(&["run", "true"]).env("HEAPPROF_LIBRARY", "gone.so").run();
    assert!(!outcome.expect_stderr("HEAPPROF_LIBRARY: gone.so").status.success() && scratch.files("").is_empty());
}
