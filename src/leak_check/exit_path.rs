//! Where the exiting thread's live stack begins. The frames of `exit` lie over dead ones, and their unwritten slots
//! still hold whatever the program last had there: often the very pointer that it lost.

use heapprof_format::table::layout::{Frame, FrameContent};

use super::runtime::Runtime;
use crate::arch::Spilled;
use crate::arch::rule::Cursor;
use crate::base::thread::Guard;
use crate::stacks::{self, CheckedStack};
use crate::sys::process;
use crate::tables::shared::SharedTable;

/// How the thread came to a report.
#[derive(Clone, Copy)]
pub enum ExitPath<'a> {
    /// It came from the program's own call to `_exit`.
    Direct(&'a Spilled),
    /// It is in our exit handler, inside `exit` or `quick_exit`.
    InHandler(&'a Spilled),
    /// The program has asked for a check, and goes on after it.
    Request(&'a Spilled),
}

impl<'a> ExitPath<'a> {
    pub fn call(self) -> &'a Spilled {
        let (Self::Direct(call) | Self::InHandler(call) | Self::Request(call)) = self;
        call
    }

    pub fn is_exit(self) -> bool {
        !matches!(self, Self::Request(_))
    }

    /// The words that complete "when app ..." in the summary.
    pub fn phrase(self) -> &'static str {
        if self.is_exit() { "exited" } else { "asked for a check" }
    }

    /// Returns the lowest stack address that counts as a root. `exit_call` is where the latest call to `exit` or
    /// `quick_exit` spilled its caller's registers.
    pub(super) fn live_stack_start(self, exit_call: usize, runtime: &Runtime, table: &SharedTable) -> usize {
        let spilled = self.call();
        let here = std::ptr::from_ref(spilled) as usize;
        let Some(top) = stacks::own_top(here).filter(|_| matches!(self, Self::InHandler(_))) else { return here };
        match exit_call {
            _ if has_main_returned(spilled, runtime, table) => top,
            call if (here..top).contains(&call) => call,
            _ => here,
        }
    }
}

/// Whether the stack has only libc's frames, all the way out to the program's entry point.
fn has_main_returned(spilled: &Spilled, runtime: &Runtime, table: &SharedTable) -> bool {
    const ENTRY_BYTES: usize = 64;
    let (caller, mut frames) = (spilled.caller(), [Frame(0); 12]);
    let mut memory = CheckedStack::of(caller);
    let Some(mut cursor) = Cursor::at(caller, &mut memory) else { return false };
    let depth = stacks::walk(&mut cursor, &mut memory, &mut frames, table, &Guard::enter());
    let addresses = frames[..depth].iter().map(|frame| match frame.content() {
        FrameContent::Native { address, .. } => address as usize,
        _ => 0,
    });
    let outside_libc = addresses.into_iter().find(|address| !runtime.libc.contains(address));
    let is_outermost = outside_libc == Some(cursor.address);
    is_outermost && cursor.address.wrapping_sub(process::auxiliary(libc::AT_ENTRY)) < ENTRY_BYTES
}
