//! The functions of LeakSanitizer's `lsan_interface.h`.
//!
//! A program that finds them may act differently, and a real sanitizer must keep its own. So they are exported under
//! other names, and get their real ones only when a leak check starts.

use std::ffi::c_int;

use super::preload;
use crate::arch::{Spilled, jumping_stub, spilling_stub, wiping_stub};
use crate::base::thread;
use crate::leak_check::{LeakCheck, annotations};
use crate::loader::Module;
use crate::redirect;
use crate::session::{self, Session};

/// `bM` has the same GNU hash as `an`: the first letter counts 33 times as much as the second.
macro_rules! interface {
    ($($name:ident => $stub:ident!($target:ident);)+) => {
        $(mod $name {
            use super::*;
            $stub!(exported as concat!("__lsbM_", stringify!($name)), $target);
        })+
        static NAMES: &[(&str, &str)] =
            &[$((concat!("__lsbM_", stringify!($name)), concat!("__lsan_", stringify!($name)))),+];
    };
}

interface! {
    disable => jumping_stub!(begin_ignoring);
    enable => jumping_stub!(end_ignoring);
    ignore_object => jumping_stub!(ignore_block_and_wipe);
    register_root_region => jumping_stub!(register_region);
    unregister_root_region => jumping_stub!(unregister_region);
    do_leak_check => spilling_stub!(check_for_good);
    do_recoverable_leak_check => spilling_stub!(check_and_go_on);
}

/// Lets the program find the interface. If that fails, it runs as it would without a sanitizer.
pub fn publish(modules: &[Module]) {
    _ = redirect::publish(modules, NAMES);
}

fn with_check() -> Option<(&'static Session, &'static LeakCheck)> {
    preload::session().and_then(|session| Some((session, session.leak_check.as_ref()?)))
}

extern "C" fn begin_ignoring() {
    let depth = &thread::current().ignoring_depth;
    depth.set(depth.get().saturating_add(1));
}

/// LeakSanitizer ends a program that calls this once too often. We let it go on.
extern "C" fn end_ignoring() {
    let depth = &thread::current().ignoring_depth;
    depth.set(depth.get().saturating_sub(1));
}

// The search leaves the addresses of other blocks on the stack.
wiping_stub!(ignore_block_and_wipe, ignore_block_with_caller);
spilling_stub!(ignore_block_with_caller, ignore_block);

extern "C" fn ignore_block(address: usize, _: usize, call: &Spilled) {
    if let Some((session, _)) = with_check() {
        session.recorder.check_section(call.caller());
        annotations::ignore_block(address, &session.recorder.tables.blocks);
    }
}

extern "C" fn register_region(start: usize, bytes: usize) {
    if let Some((_, check)) = with_check() {
        check.register_root_region(start..start.saturating_add(bytes));
    }
}

extern "C" fn unregister_region(start: usize, bytes: usize) {
    if let Some((_, check)) = with_check() {
        check.unregister_root_region(start..start.saturating_add(bytes));
    }
}

extern "C-unwind" fn check_for_good(_: usize, _: usize, call: &Spilled) {
    if with_check().is_some() {
        session::exit::report_early(call);
    }
}

extern "C" fn check_and_go_on(_: usize, _: usize, call: &Spilled) -> c_int {
    with_check().is_some_and(|_| session::exit::check_leaks_now(call)).into()
}
