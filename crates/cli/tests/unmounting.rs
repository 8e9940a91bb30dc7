//! The files that `run` keeps open do not stop the command from unmounting what it has mounted.

use heapprof_testkit::{Run, Scratch, command};

#[test]
fn a_file_system_can_be_unmounted_right_after_its_program_is_killed() {
    let scratch = Scratch::new();
    // The shell's parent is `run`.
    let script = "mkdir disk; mount -t tmpfs none disk; cp /bin/sleep disk/
                  disk/sleep 60 & sleep 1
                  ls -l /proc/$PPID/fd
                  kill -9 $!; wait $! || umount disk";
    let mut unshare = scratch.command("unshare");
    unshare.args(["--map-root-user", "--mount"]).arg(command()).args(["run", "sh", "-ec", script]);
    let held = unshare.run().expect_success().stdout;
    assert!(held.contains("/libc.so") && !held.contains("disk/sleep"), "{held}");
}
