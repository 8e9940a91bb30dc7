//! Stopping the other threads, and taking their registers.
//!
//! ptrace comes first: it needs nothing of the thread, and the thread cannot tell. Where a debugger or a sandbox rules
//! that out, a signal that glibc keeps for itself does the job. That cuts some system calls short, so it is used only
//! at exit.

#![allow(unsafe_code)]

mod list;
mod signal;
mod tasks;
mod tracer;

use self::list::ThreadList;
pub use self::list::{Thread, wait_until};
use super::obstacle::Obstacle;
use super::runtime::Runtime;

/// The other threads go on when this is dropped.
pub struct Stop {
    pub own_id: u32,
    list: ThreadList,
    _tracer: Option<tracer::Tracer>,
    _handler: Option<signal::Handler>,
}

impl Stop {
    pub fn other_threads(live_stack_start: usize, is_exit: bool, runtime: &Runtime) -> Result<Self, Obstacle> {
        let mut list = ThreadList::new(live_stack_start, runtime.libc.clone())?;
        let own_id = list.tasks.own_id;
        let tracer = if list.running().next().is_some() { tracer::Tracer::stop(&mut list, is_exit)? } else { None };
        let handler = if is_exit && list.running().next().is_some() { signal::Handler::stop(&mut list)? } else { None };
        Ok(Self { own_id, list, _tracer: tracer, _handler: handler })
    }

    /// All threads that run the program's code, this one too, in the order of their ids.
    pub fn threads(&self) -> &[Thread] {
        &self.list.threads
    }

    pub fn registers(&self) -> &[usize] {
        &self.list.registers
    }

    /// The id of a thread that could not be stopped, if there is one.
    pub fn running_thread(&self) -> Option<u32> {
        self.list.running().next()
    }
}
