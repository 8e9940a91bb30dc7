//! Reading, writing and locking a part of a file.

use super::{Errno, Fd, Result, call};

impl Fd {
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let arguments = [self.number() as usize, buffer.as_mut_ptr() as usize, buffer.len(), offset as usize];
        // SAFETY: the kernel writes no more than the buffer's length.
        unsafe { call(libc::SYS_pread64, arguments) }
    }

    /// A file takes only some of the bytes if it has no room for the rest, and that is an error here.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let arguments = [self.number() as usize, bytes.as_ptr() as usize, bytes.len(), offset as usize];
        // SAFETY: the kernel reads no more than the slice's length.
        let written = unsafe { call(libc::SYS_pwrite64, arguments) }?;
        if written == bytes.len() { Ok(()) } else { Err(Errno(libc::ENOSPC)) }
    }

    /// Runs `job` with the byte at `offset` locked against other processes, or returns `None` at once if one of them has
    /// it. A fork child does not inherit the lock, and the kernel releases it if we are killed. Where there are no locks,
    /// `job` runs without one.
    pub fn try_with_lock<T>(&self, offset: u64, job: impl FnOnce() -> T) -> Option<T> {
        let set = |kind: i32| {
            let (l_type, l_whence) = (kind as i16, libc::SEEK_SET as i16);
            let lock = libc::flock { l_type, l_whence, l_start: offset as i64, l_len: 1, l_pid: 0 };
            // SAFETY: the kernel reads one `flock`.
            unsafe { call(libc::SYS_fcntl, [self.number() as usize, libc::F_SETLK as usize, &raw const lock as usize]) }
        };
        if set(libc::F_WRLCK) == Err(Errno(libc::EAGAIN)) {
            return None;
        }
        let result = job();
        _ = set(libc::F_UNLCK);
        Some(result)
    }
}
