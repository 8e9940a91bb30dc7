//! `mlockall`. The kernel holds the whole address space against RLIMIT_MEMLOCK, and our own mappings nearly fill the
//! usual 8 MiB. Where only they stand in the way, the program's mappings are locked one by one.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::next;
use crate::arch::PAGE;
use crate::leak_check::mappings;
use crate::sys::{self, Errno, own_memory, process};
use crate::unwind::loader;
use crate::{cpu, errand, lifecycle};

type LockAll = extern "C" fn(c_int) -> c_int;

static NEXT: AtomicUsize = AtomicUsize::new(0);

crate::arch::stub!(exported as "mlockall", "jmp {hook}"; hook = sym lock_all);

/// Takes the loader's lock.
pub fn resolve() {
    NEXT.store(next::function(c"mlockall").unwrap_or(0), Relaxed);
}

extern "C" fn lock_all(flags: c_int) -> c_int {
    // A raw clone's errands are its parent's until it has been adopted.
    lifecycle::phase();
    // SAFETY: `resolve` stored a function of this type, or nothing. errno is this thread's own.
    unsafe {
        let Some(next) = std::mem::transmute::<usize, Option<LockAll>>(NEXT.load(Relaxed)) else { return -1 };
        let errno = libc::__errno_location();
        let (before, status) = (errno.read(), next(flags));
        if status != 0 && errno.read() == libc::ENOMEM && errand::run(|| lock_the_programs(flags)) == Ok(Ok(())) {
            errno.write(before);
            return 0;
        }
        status
    }
}

fn lock_the_programs(flags: c_int) -> sys::Result<()> {
    let limit = process::limit(libc::RLIMIT_MEMLOCK)?.rlim_cur;
    let fits = |ranges: &Vec<Range<usize>>| ranges.iter().map(|range| range.len() as u64).sum::<u64>() <= limit;
    let ranges = programs_ranges().filter(fits).ok_or(Errno(libc::ENOMEM))?;
    for range in ranges {
        // SAFETY: locking changes no contents.
        let locked = unsafe {
            match flags & libc::MCL_ONFAULT {
                0 => sys::call(libc::SYS_mlock, [range.start, range.len()]),
                _ => sys::call(libc::SYS_mlock2, [range.start, range.len(), libc::MLOCK_ONFAULT as usize]),
            }
        };
        // Like mlockall, this overlooks pages that cannot be brought in.
        if locked == Err(Errno(libc::EPERM)) {
            return locked.map(drop);
        }
    }
    if flags & libc::MCL_FUTURE != 0 {
        own_memory::stay_unlocked();
        // SAFETY: the call takes no pointers. Without MCL_CURRENT it leaves the present mappings as they are.
        unsafe { sys::call(libc::SYS_mlockall, [(flags & !libc::MCL_CURRENT) as usize]) }?;
    }
    Ok(())
}

/// What is mapped, less what is ours.
fn programs_ranges() -> Option<Vec<Range<usize>>> {
    let mut ranges = mappings::all_ranges()?;
    let library = loader::code_around(lock_all as *const () as usize);
    for own in own_memory::ranges().chain([library]).chain(cpu::timers::memory()) {
        let own = own.start..own.end.next_multiple_of(PAGE);
        let sides = |range: &Range<usize>| [range.start..range.end.min(own.start), range.start.max(own.end)..range.end];
        ranges = ranges.iter().flat_map(sides).filter(|side| !side.is_empty()).collect();
    }
    Some(ranges)
}
