//! What a session needs of the hooks, however they got into the process.

use std::ffi::c_int;

use crate::allocator::{Following, NextAllocator};
use crate::loader::Module;
use crate::settings::Settings;

/// A way out of the process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExitKind {
    Exit,
    QuickExit,
    /// `_exit`, which runs no handlers.
    Immediate,
}

pub trait Hooks: Sync {
    /// Finds the functions that the hooks forward to. It is called first, once, even in a process that will not be
    /// profiled. It takes the loader's lock, and has no private heap.
    fn bind(&self) -> &'static NextAllocator;

    /// Makes the hooks see all that the settings ask for. It is called once, in an exclusive task.
    fn install(&self, settings: &Settings, modules: &[Module]) -> Following;

    /// Leaves the process through the function that the hook of this kind stands in for.
    ///
    /// # Safety
    /// The contract is that of libc's function.
    unsafe fn exit(&self, kind: ExitKind, status: c_int) -> !;
}
