//! The ways out of a process that need a hook: `_exit` and `_Exit` run no handler, and `exit` may come from any thread.
//! A leak check also needs the registers of whoever calls them.

use std::ffi::c_int;

use super::declare::{Bind, alias, function, hooks};
use super::preload;
use crate::arch::{self, Spilled, Stub, spilling_stub};
use crate::session::{self, ExitKind};

type Exit = unsafe extern "C-unwind" fn(c_int) -> !;

hooks! {
    pub static HOOKS: [dyn Bind];
    exit => function!(Exit, spilling_stub!(exit_with_handlers));
    quick_exit => function!(Exit, spilling_stub!(exit_with_quick_handlers));
    _exit => function!(Exit, spilling_stub!(exit_at_once));
    _Exit => alias!(spilling_stub!(exit_at_once));
}

/// Does what the program's own call to `_exit` would.
pub fn report_and_exit(status: c_int) -> ! {
    spilling_stub!(spilling, exit_at_once);
    // SAFETY: the stub takes `_exit`'s argument, and that has no preconditions.
    unsafe { std::mem::transmute::<Stub, Exit>(spilling)(status) }
}

unsafe extern "C-unwind" fn exit_with_handlers(status: c_int, _: usize, spilled: &Spilled) -> ! {
    preload::start_if_needed();
    session::exit::begin(Some(spilled));
    // SAFETY: the caller's contract is exit's own.
    unsafe { leave(ExitKind::Exit, status) }
}

unsafe extern "C-unwind" fn exit_with_quick_handlers(status: c_int, _: usize, spilled: &Spilled) -> ! {
    preload::start_if_needed();
    session::exit::begin(Some(spilled));
    // SAFETY: the caller's contract is quick_exit's own.
    unsafe { leave(ExitKind::QuickExit, status) }
}

extern "C-unwind" fn exit_at_once(status: c_int, _: usize, spilled: &Spilled) -> ! {
    let status = session::exit::finish(status, spilled);
    // SAFETY: _exit has no preconditions.
    unsafe { leave(ExitKind::Immediate, status) }
}

/// # Safety
/// The contract is that of libc's function of this kind.
pub unsafe fn leave(kind: ExitKind, status: c_int) -> ! {
    let next = match kind {
        ExitKind::Exit => &exit::HOOK,
        ExitKind::QuickExit => &quick_exit::HOOK,
        ExitKind::Immediate => &_exit::HOOK,
    };
    if let Some(function) = next.get() {
        // SAFETY: as the caller promises.
        unsafe { function(status) }
    }
    loop {
        // SAFETY: exit_group takes no pointers.
        unsafe { arch::syscall(libc::SYS_exit_group, [status as usize, 0, 0, 0, 0, 0]) };
    }
}
