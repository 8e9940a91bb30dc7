//! Giving a child its own, empty profile.
//!
//! The parent takes no lock around `fork`, so it cannot be stalled or deadlocked there. The child instead throws away
//! whatever another thread was in the middle of.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::{GATE, UNSET, exec, exit, family, live_file, start};
use crate::recorder::workspace;
use crate::report::{files, log};
use crate::sampler::policy;
use crate::sys::process;
use crate::tables::{blocks, ledger, shared, stacks};
use crate::thread::{self, Guard};
use crate::{cpu, dumps, errand, interpreter, leak_check, private_heap, redirect, settings, stats, unwind};

pub fn register() {
    // SAFETY: the handlers stay loaded, and may run at any fork.
    unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
}

/// Without a gap, the child's first allocation takes the slow path, even if it is made by a handler ahead of ours.
extern "C" fn before_fork() {
    thread::current().gap.discard();
}

/// The table is made now, because the child may be about to enter a sandbox or give up its privileges.
extern "C" fn in_child() {
    // For kernels that cannot wipe the gate.
    if GATE.0.load(Relaxed) != UNSET && process::id() != Some(family::pid()) {
        GATE.0.store(UNSET, Release);
    }
    super::phase();
    stats::allocator::trust_this_process();
}

/// Returns whether the child is profiled.
pub fn adopt() -> bool {
    let thread = thread::current();
    if thread.is_guarded() {
        // A signal handler forked, and will return into a slow path that knows only the parent's table.
        shared::detach_in_child();
        return false;
    }
    let is_active = policy::is_active() && policy::window_end().is_none();
    let missed_some = thread.gap.is_drawn();
    errand::reset_in_child();
    family::become_descendant();
    exit::reset_in_child();
    exec::reset_in_child();
    dumps::reset_in_child();
    files::reset_in_child();
    log::reset_in_child();
    live_file::reset_in_child();
    // SAFETY: a child has one thread, which is in no slow path. What outlives errands is never freed.
    unsafe {
        private_heap::reset_in_child();
        leak_check::reset_in_child();
        shared::reset_in_child();
        stacks::reset_in_child();
        blocks::reset_in_child();
        ledger::reset_in_child();
        workspace::reset_in_child();
        interpreter::reset_in_child();
    }
    let Some(settings) = settings::get().filter(|settings| settings.follows_children) else { return false };
    let adopted = errand::run(|| {
        let guard = Guard::enter();
        log::open(settings);
        start::begin_profile(settings, is_active, &guard);
        redirect::reset_in_child(&guard);
        // SAFETY: as above.
        unsafe { unwind::modules::reset_in_child(&guard) };
        // SAFETY: as above.
        unsafe { cpu::start(settings, &guard) };
        if missed_some {
            policy::mark_estimated();
        }
    });
    adopted.is_ok()
}
