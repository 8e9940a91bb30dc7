//! The pages that hold the trampolines of an allocator's functions.

#![allow(unsafe_code)]

use super::survey::Function;
use crate::arch::decode::Instruction;
use crate::arch::trampoline::{self, Description, Linkage, REACH, TRAMPOLINE_BYTES};
use crate::arch::trampoline_stubs::{self, Convention, FramedStubs};
use crate::arch::{PAGE, Stub};
use crate::base::entry::{Entry, Route, SlowPath};
use crate::loader::Image;
use crate::sys::{self, Errno};
use crate::tables::filter::FILTER;

/// The code of the hooks that trampolines lead to.
pub struct SlowPaths {
    pub usual: SlowPath,
    /// This takes the same arguments, and is for a function that may throw, or that has more than four.
    pub throwing: Stub,
    pub framed: FramedStubs,
}

/// A function, and the instructions to take from its start. With none, it is left as it is.
pub type Request<'a> = (&'a Function<'a>, &'a [Instruction<'a>]);

/// Writes a trampoline for each function, within a jump's reach of `near` if that is given, and returns their
/// entrances.
pub fn build(
    requests: &[Request],
    convention: Convention,
    near: Option<Image>,
    paths: &SlowPaths,
) -> sys::Result<Vec<usize>> {
    let bytes = (requests.len() * TRAMPOLINE_BYTES).next_multiple_of(PAGE);
    // SAFETY: nothing is replaced.
    let start = near.map_or_else(|| unsafe { sys::map_anonymous(None, bytes) }, |image| map_below(image, bytes))?;
    let linkage = Linkage { filter: FILTER.as_ptr() as usize, framed: paths.framed };
    let write = |(index, &(function, moved)): (usize, &Request)| {
        let (entry, address) = (entry_for(function, paths), start + index * TRAMPOLINE_BYTES);
        let rest = moved.last().map_or(function.extent.start, Instruction::end);
        let (shape, may_nest) = (function.shape, !function.is_innermost);
        let description = Description { shape, convention, may_nest, entry: &raw const *entry as usize, moved, rest };
        let trampoline = trampoline::write(address, &description, &linkage).ok_or(Errno(libc::ERANGE))?;
        // SAFETY: the new mapping has this much room for each trampoline, whose `original` does what the function did.
        unsafe {
            std::ptr::copy_nonoverlapping(trampoline.bytes.as_ptr(), address as *mut u8, trampoline.bytes.len());
            entry.next.set(trampoline.original);
        }
        Ok(trampoline.entrance)
    };
    let entrances = requests.iter().enumerate().map(write).collect::<sys::Result<Vec<_>>>();
    // SAFETY: the mapping is ours, and nothing leads into it yet.
    unsafe {
        let executable = [start, bytes, (libc::PROT_READ | libc::PROT_EXEC) as usize];
        let sealed = entrances.and_then(|entrances| sys::call(libc::SYS_mprotect, executable).map(|_| entrances));
        sealed.inspect_err(|_| sys::unmap(start, bytes))
    }
}

/// Entrances that lead straight to the slow path, and need no new code.
pub fn spare(functions: &[Function], paths: &SlowPaths) -> sys::Result<Vec<usize>> {
    let entrance = |function| trampoline_stubs::spare_entrance(&raw const *entry_for(function, paths) as usize);
    functions.iter().map(|function| entrance(function).ok_or(Errno(libc::ENOSPC))).collect()
}

/// An entry that dispatches to the function's slow path, and forwards to the function itself.
fn entry_for(function: &Function, paths: &SlowPaths) -> &'static Entry {
    let slow_path = if function.needs_own_frame { paths.throwing as usize } else { paths.usual as usize };
    // SAFETY: the table of allocators gives the shape of the function at that address, and the slow path does its job.
    // An entry needs a name only to look its function up.
    unsafe {
        let entry = Box::leak(Box::new(Entry::new(c"", function.shape, Route::Hook, paths.throwing)));
        entry.dispatch.set(slow_path);
        entry.next.set(function.extent.start);
        entry
    }
}

/// Maps pages below a module, within a jump's reach. Above it, the pages could stand in the way of `brk` or of the
/// stack.
fn map_below(image: Image, bytes: usize) -> sys::Result<usize> {
    let segments = || image.of_type(libc::PT_LOAD).map(|segment| image.pages(segment));
    let (low, high) = (segments().next().unwrap_or(0..0).start, segments().last().unwrap_or(0..0).end);
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE) as usize;
    let distances = std::iter::successors(Some(bytes + PAGE), |distance| Some(distance * 2));
    for wanted in distances.map_while(|distance| low.checked_sub(distance).filter(|wanted| high - wanted < REACH)) {
        let arguments = [wanted, bytes, (libc::PROT_READ | libc::PROT_WRITE) as usize, flags, usize::MAX, 0];
        // SAFETY: the flags replace nothing. A kernel before 4.17 takes the address for a hint.
        unsafe {
            match sys::call(libc::SYS_mmap, arguments) {
                Ok(address) if address == wanted => return Ok(address),
                Ok(elsewhere) => sys::unmap(elsewhere, bytes),
                Err(Errno(libc::EEXIST)) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Err(Errno(libc::ENOMEM))
}
