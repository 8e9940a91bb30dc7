//! Writing a file's contents as they are made, through a small buffer. It runs in an exclusive task.

use std::io::{self, BufWriter, Write};

use crate::sys::{self, Errno, Fd, Identity};

const BUFFER_BYTES: usize = 32 << 10;

/// Writes what a file is to hold. It may be called again, if a name turns out to be taken.
pub type Contents<'a> = dyn Fn(&mut dyn Write) -> io::Result<()> + 'a;

/// Hands `contents` to `write_all` piece by piece, and stops at the first error.
pub(super) fn stream(contents: &Contents, write_all: &dyn Fn(&[u8]) -> sys::Result<()>) -> sys::Result<()> {
    let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, Sink { write_all, outcome: Ok(()) });
    let written = contents(&mut buffered).and_then(|()| buffered.flush());
    buffered.get_ref().outcome.and(written.map_err(|_| Errno(libc::EIO)))
}

struct Sink<'a> {
    write_all: &'a dyn Fn(&[u8]) -> sys::Result<()>,
    /// The first error is kept, because a buffer or a compressor tries once more when it is dropped.
    outcome: sys::Result<()>,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outcome = self.outcome.and_then(|()| (self.write_all)(bytes));
        self.outcome.map(|()| bytes.len()).map_err(|_| io::ErrorKind::Other.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A descriptor of ours that stays open while a profile is encoded, which can take seconds. Meanwhile another thread
/// may close it and get its number for a file of the program's, which we must neither write to nor close.
pub(super) struct CheckedFd {
    number: i32,
    identity: Option<Identity>,
}

impl CheckedFd {
    pub fn new(file: Fd) -> Self {
        Self { identity: Identity::of(file.number()), number: file.into_number() }
    }

    /// Runs `job` if the descriptor is still ours.
    pub fn with<T>(&self, job: impl FnOnce(&Fd) -> sys::Result<T>) -> sys::Result<T> {
        if self.is_ours() { Fd::borrowing(self.number, job) } else { Err(Errno(libc::EBADF)) }
    }

    pub fn write(&self, contents: &Contents) -> sys::Result<()> {
        stream(contents, &|bytes| self.with(|file| file.write_all(bytes)))
    }

    fn is_ours(&self) -> bool {
        Identity::of(self.number) == self.identity
    }
}

impl Drop for CheckedFd {
    fn drop(&mut self) {
        if self.is_ours() {
            drop(Fd::owning(self.number as usize));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::{AsRawFd, IntoRawFd};

    use super::*;

    #[test]
    #[allow(unsafe_code)]
    fn a_file_that_takes_our_descriptors_number_is_neither_written_nor_closed() {
        let scratch = heapprof_testkit::Scratch::new();
        let [ours, programs] = ["ours", "programs"].map(|name| std::fs::File::create(scratch.join(name)).unwrap());
        let number = ours.into_raw_fd();
        let file = CheckedFd::new(Fd::owning(number as usize));
        let written = file.write(&|out| {
            out.write_all(&[1; BUFFER_BYTES])?;
            // SAFETY: both descriptors are this test's.
            unsafe { libc::dup2(programs.as_raw_fd(), number) };
            out.write_all(&[2; BUFFER_BYTES])
        });
        drop(file);
        assert_eq!((written, programs.metadata().unwrap().len()), (Err(Errno(libc::EBADF)), 0));
        assert_eq!(Identity::of(number), Identity::of(programs.as_raw_fd()));
    }
}
