//! The pages that hold the fronts of an allocator's functions.

#![allow(unsafe_code)]

use std::ffi::CString;

use super::survey::Function;
use crate::arch::PAGE;
use crate::arch::decode::Instruction;
use crate::arch::front::{self, Description, FRONT_BYTES, REACH};
use crate::arch::redirect_stubs::{self, Convention, Record};
use crate::sys::{self, Errno};
use crate::unwind::loader::Image;

/// A function, and the instructions to take from its start. With none, it is left as it is.
pub type Request<'a> = (&'a Function, &'a [Instruction<'a>]);

/// Writes a front for each function, within a jump's reach of `near` if that is given, and returns their entrances.
pub fn build(requests: &[Request], convention: Convention, near: Option<Image>) -> sys::Result<Vec<usize>> {
    let bytes = (requests.len() * FRONT_BYTES).next_multiple_of(PAGE);
    // SAFETY: nothing is replaced.
    let start = near.map_or_else(|| unsafe { sys::map_anonymous(None, bytes) }, |image| map_below(image, bytes))?;
    let write = |(index, &(function, moved)): (usize, &Request)| {
        let (record, address) = (record_of(function), start + index * FRONT_BYTES);
        let rest = moved.last().map_or(function.extent.start, Instruction::end);
        let (shape, may_nest) = (function.shape, !function.is_innermost);
        let description = Description { shape, convention, may_nest, record: &raw const *record as usize, moved, rest };
        let front = front::write(address, &description).ok_or(Errno(libc::ERANGE))?;
        record.entry.set_next(front.original);
        // SAFETY: the new mapping has this much room for each front.
        unsafe { std::ptr::copy_nonoverlapping(front.bytes.as_ptr(), address as *mut u8, front.bytes.len()) };
        Ok(front.entrance)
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
pub fn spare(functions: &[Function]) -> sys::Result<Vec<usize>> {
    let entrance = |function: &Function| {
        let record = record_of(function);
        record.entry.set_next(function.extent.start);
        redirect_stubs::spare_entrance(record).ok_or(Errno(libc::ENOSPC))
    };
    functions.iter().map(entrance).collect()
}

fn record_of(function: &Function) -> &'static Record {
    crate::leak_check::note_redirected_calls();
    let name = Box::leak(CString::new(&*function.name).unwrap_or_default().into_boxed_c_str());
    Box::leak(Box::new(Record::new(name, function.shape, function.may_throw)))
}

/// Above a module, the pages could stand in the way of `brk` or of the stack.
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
