//! Helpers for tests that need root, or a user without its rights.

#![allow(dead_code, reason = "each test file uses a part")]

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use heapprof_testkit::{Run, Scratch, say_skipped};

pub const NOBODY: u32 = 65534;

/// Whether the test runs as root. If it does not, this says that the test is skipped.
pub fn is_root() -> bool {
    let root = fs::metadata("/proc/self").unwrap().uid() == 0;
    if !root {
        say_skipped("it needs root");
    }
    root
}

/// The `heapprof` command, run by another user, who may not be able to reach the checkout.
pub fn as_nobody(scratch: &Scratch) -> Command {
    fs::set_permissions(scratch.path(), Permissions::from_mode(0o777)).unwrap();
    if !scratch.join("heapprof").exists() {
        // A descriptor of ours that is open for writing could leak into another test's child, and make the file busy.
        scratch.command("cp").arg(heapprof_testkit::command()).arg(".").run().expect_success();
    }
    let mut command = scratch.command(scratch.join("heapprof"));
    command.uid(NOBODY).gid(NOBODY);
    command
}
