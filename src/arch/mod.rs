//! Everything that depends on the processor. Another architecture is another folder with the same items.

mod x86_64;

pub(crate) use x86_64::*;
