//! Stopping the other threads, and taking their registers.
//!
//! ptrace comes first: it needs nothing of the thread, and the thread cannot tell. Where a debugger or a sandbox rules
//! that out, a signal that glibc keeps for itself does the job.

#![allow(unsafe_code)]

mod signal;
mod tasks;
mod tracer;

use super::ranges::push;
use super::{Obstacle, runtime};
use crate::arch::{RED_ZONE, Registers};
use crate::sys::{PageVec, Zeroable, process};
use tasks::Tasks;

/// Returns false if `is_done` has not come true after three seconds or so.
pub fn wait_until(mut is_done: impl FnMut() -> bool) -> bool {
    const NAPS: u32 = 10_000;
    (0..NAPS).any(|_| {
        is_done() || {
            process::sleep(250_000);
            false
        }
    })
}

#[derive(Clone, Copy)]
pub struct Thread {
    pub id: u32,
    is_stopped: bool,
    /// Zero if that is not known.
    pub live_stack_start: usize,
}

// SAFETY: its fields are integers and a flag.
unsafe impl Zeroable for Thread {}

/// What is known of the threads so far.
struct Roll {
    tasks: Tasks,
    /// In the order of their ids.
    threads: PageVec<Thread>,
    registers: PageVec<usize>,
}

impl Roll {
    /// Adds the threads that are new, drops those that have ended, and returns whether any is new.
    fn call(&mut self) -> Result<bool, Obstacle> {
        let (known, threads) = (self.threads.len(), &mut self.threads);
        self.tasks.each(|id| match threads[..known].binary_search_by_key(&id, |thread| thread.id) {
            Err(_) if self.tasks.runs_the_program(id) => {
                push(threads, Thread { id, is_stopped: false, live_stack_start: 0 })
            }
            _ => Ok(()),
        })?;
        let has_news = threads.len() > known;
        for thread in threads.iter_mut().filter(|thread| !thread.is_stopped) {
            thread.id = if self.tasks.runs_the_program(thread.id) { thread.id } else { u32::MAX };
        }
        threads.sort_unstable_by_key(|thread| thread.id);
        threads.truncate(threads.partition_point(|thread| thread.id < u32::MAX));
        Ok(has_news)
    }

    /// Calls `stop` with the index of each running thread, until no thread has been started behind our back.
    fn stop_all(&mut self, mut stop: impl FnMut(&mut Self, usize) -> Result<(), Obstacle>) -> Result<(), Obstacle> {
        const MOST_ROUNDS: u32 = 64;
        for _ in 0..MOST_ROUNDS {
            let was_running = self.running().count();
            for index in 0..self.threads.len() {
                if !self.threads[index].is_stopped {
                    stop(self, index)?;
                }
            }
            let is_stuck = self.running().count() == was_running;
            if !self.call()? || is_stuck && self.running().count() > was_running {
                break;
            }
        }
        Ok(())
    }

    fn running(&self) -> impl Iterator<Item = u32> {
        self.threads.iter().filter(|thread| !thread.is_stopped).map(|thread| thread.id)
    }

    fn note_stop(&mut self, index: usize, registers: &Registers, vectors: &[usize]) -> Result<(), Obstacle> {
        // Whoever calls libc keeps nothing in vector registers or below the stack pointer, and nor do its system calls.
        let is_in_libc = runtime::get().is_some_and(|runtime| runtime.libc.contains(&registers.pc));
        let (vectors, red_zone) =
            if is_in_libc && registers.is_in_system_call() { (&[][..], 0) } else { (vectors, RED_ZONE) };
        self.threads[index].is_stopped = true;
        self.threads[index].live_stack_start = registers.sp.saturating_sub(red_zone);
        let all = [&[registers.sp], &registers.general[..], vectors];
        all.into_iter().try_for_each(|words| self.registers.append(words).map(drop)).ok_or(Obstacle::NoMemory)
    }
}

/// The other threads go on when this is dropped.
pub struct Stop {
    pub own_id: u32,
    roll: Roll,
    _tracer: Option<tracer::Tracer>,
    _handler: Option<signal::Handler>,
}

impl Stop {
    pub fn other_threads(live_stack_start: usize) -> Result<Self, Obstacle> {
        let tasks = Tasks::open()?;
        let own_id = tasks.own_id;
        let mut roll = Roll { tasks, threads: PageVec::EMPTY, registers: PageVec::EMPTY };
        push(&mut roll.threads, Thread { id: own_id, is_stopped: true, live_stack_start })?;
        roll.call()?;
        let tracer = if roll.running().next().is_some() { tracer::Tracer::stop(&mut roll)? } else { None };
        let handler = if roll.running().next().is_some() { signal::Handler::stop(&mut roll)? } else { None };
        Ok(Self { own_id, roll, _tracer: tracer, _handler: handler })
    }

    /// All that run the program's code, this one too, in the order of their ids.
    pub fn threads(&self) -> &[Thread] {
        &self.roll.threads
    }

    pub fn registers(&self) -> &[usize] {
        &self.roll.registers
    }

    /// One that could not be stopped.
    pub fn running_thread(&self) -> Option<u32> {
        self.roll.running().next()
    }
}
