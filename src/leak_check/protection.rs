//! Making the program's protected pages readable for the length of a census, where the kernel will not read them for us.
//! That is so after a change of user, when `/proc/self/mem` belongs to root.

#![allow(unsafe_code)]

use std::ffi::c_int;

use super::smaps::Mapping;
use crate::sys::{self, sandbox};

/// The mappings get their own protection back when this is dropped.
pub struct Lifted<'a>(&'a [Mapping]);

impl<'a> Lifted<'a> {
    /// Returns `None` if a mapping cannot be made readable, as when it is sealed. All are then as they were.
    ///
    /// # Safety
    /// No other thread may run until the result is dropped: it could change the mappings, or rely on a fault in them.
    pub unsafe fn from(mappings: &'a [Mapping]) -> Option<Self> {
        let mut lifted = Self(&[]);
        for (index, mapping) in mappings.iter().enumerate() {
            // A sandbox may judge a call by its arguments, and so allow the change but not its undoing.
            sandbox::permit(libc::SYS_mprotect, arguments(mapping, mapping.protection)).ok()?;
            lifted.0 = &mappings[..=index];
            // SAFETY: the mapping only gains a right, and nobody runs who could tell.
            unsafe { sys::call(libc::SYS_mprotect, arguments(mapping, mapping.protection | libc::PROT_READ)) }.ok()?;
        }
        Some(lifted)
    }
}

impl Drop for Lifted<'_> {
    fn drop(&mut self) {
        for mapping in self.0 {
            // SAFETY: this is the protection that the program gave to the mapping.
            _ = unsafe { sys::call(libc::SYS_mprotect, arguments(mapping, mapping.protection)) };
        }
    }
}

fn arguments(mapping: &Mapping, protection: c_int) -> [usize; 6] {
    [mapping.start, mapping.range().len(), protection as usize, 0, 0, 0]
}
