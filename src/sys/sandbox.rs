//! Which system calls the program's seccomp filters would punish.

use super::Result;

pub fn permit(_number: i64, _arguments: [usize; 6]) -> Result<()> {
    Ok(())
}
