//! The connection of a request that is being answered. No step on it can take longer than its deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::sockopt;

use super::messages::{self, RESPONSE_START, Response};

/// How long a client gets to close its end after the answer. If we closed ours with input unread, the kernel would
/// reset the connection, and the client could lose the answer.
pub const LINGER: Duration = Duration::from_secs(1);

/// A large answer gets one more second for each of this many bytes.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;

/// After this much silence, and then at this interval, the kernel asks whether the client's host is still there.
const KEEPALIVE_PERIOD: Duration = Duration::from_secs(10);
const KEEPALIVE_PROBES: u32 = 3;

pub struct Client {
    /// The socket does not block.
    stream: TcpStream,
    /// How many bytes of the response have been sent ahead of the rest.
    sent: usize,
}

impl Client {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, sent: 0 }
    }

    /// Waits for `length`. Fails as soon as the client has left.
    pub fn wait(&mut self, length: Duration) -> io::Result<()> {
        let deadline = Instant::now() + length;
        sockopt::set_tcp_keepidle(&self.stream, KEEPALIVE_PERIOD)?;
        sockopt::set_tcp_keepintvl(&self.stream, KEEPALIVE_PERIOD)?;
        sockopt::set_tcp_keepcnt(&self.stream, KEEPALIVE_PROBES)?;
        sockopt::set_socket_keepalive(&self.stream, true)?;
        if !self.is_ready_by(PollFlags::RDHUP, deadline)? {
            return Ok(());
        }
        // A client that has left looks like one that has only finished sending, as `nc -N` does. Sending something
        // tells them apart: only the first resets the connection.
        self.sent += self.stream.write(&RESPONSE_START.as_bytes()[self.sent..])?;
        if self.is_ready_by(PollFlags::empty(), deadline)? { Err(ErrorKind::ConnectionReset.into()) } else { Ok(()) }
    }

    /// Sends the response and closes the connection. A client that takes longer than `patience`, and the time that
    /// the response's size allows, is dropped.
    pub fn answer(mut self, response: &Response, patience: Duration) -> io::Result<()> {
        let bytes = messages::encode(response);
        let deadline = Instant::now() + patience + Duration::from_secs(bytes.len() as u64 / SLOWEST_BYTES_PER_SECOND);
        while self.sent < bytes.len() {
            if !self.is_ready_by(PollFlags::OUT, deadline)? {
                // This makes closing discard what is queued, which the kernel would otherwise keep trying to send.
                sockopt::set_socket_linger(&self.stream, Some(Duration::ZERO))?;
                return Err(ErrorKind::TimedOut.into());
            }
            match self.stream.write(&bytes[self.sent..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => self.sent += written?,
            }
        }
        self.stream.shutdown(Shutdown::Write)?;
        let deadline = Instant::now() + LINGER;
        while self.is_ready_by(PollFlags::IN, deadline)? && self.stream.read(&mut [0; 4096])? > 0 {}
        Ok(())
    }

    /// Waits for one of `events`, or for the connection to break. Returns false once the deadline has passed.
    fn is_ready_by(&self, events: PollFlags, deadline: Instant) -> io::Result<bool> {
        while Instant::now() < deadline {
            match poll(&mut [PollFd::new(&self.stream, events)], Some(&time_until(deadline))) {
                Ok(0) | Err(Errno::INTR) => {}
                Ok(_) => return Ok(true),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(false)
    }
}

/// The timeout with which `poll` returns at `deadline`.
pub fn time_until(deadline: Instant) -> Timespec {
    let left = deadline.saturating_duration_since(Instant::now());
    Timespec { tv_sec: left.as_secs().cast_signed(), tv_nsec: left.subsec_nanos().into() }
}
