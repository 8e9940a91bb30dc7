//! Keeping our floating-point arithmetic from the program, which may trap on an inexact result, or test its flags.

#![allow(unsafe_code)]

use std::arch::asm;

/// The MXCSR that a process starts with: it rounds to nearest, masks every exception, and has no flag set.
const DEFAULT_CONTROL: u32 = 0x1f80;

/// Runs `job` with the default floating-point settings, and then gives the thread its own settings and flags back.
/// Rust's arithmetic uses only the SSE unit, so the x87 unit is left alone.
pub fn with_default_floats(job: impl FnOnce()) {
    let mut of_program = 0_u32;
    // SAFETY: both operands point to words, and the default settings are those that Rust assumes.
    unsafe {
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut of_program, in(reg) &DEFAULT_CONTROL, options(nostack))
    };
    job();
    // SAFETY: the thread had these settings before, and none of our code outside a job does floating-point arithmetic.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &of_program, options(nostack)) };
}
