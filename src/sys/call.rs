//! The one way in which we make a system call.

use super::{Errno, Result, sandbox};

/// Makes a system call, unless the program's sandbox would punish it.
///
/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn call<const N: usize>(number: i64, arguments: [usize; N]) -> Result<usize> {
    let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    sandbox::permit(number, arguments)?;
    // SAFETY: the caller vouches for the arguments.
    match unsafe { crate::arch::syscall(number, arguments) } {
        error @ -4095..0 => Err(Errno(-error as i32)),
        result => Ok(result as usize),
    }
}
