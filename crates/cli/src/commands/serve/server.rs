//! Accepts connections and reads their requests, all on one thread. Only a whole request gets a thread of its own, so
//! clients that are slow to ask keep nobody else waiting.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use http::StatusCode;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::client::{Client, LINGER, time_until};
use super::messages::{self, HttpError, MAX_HEAD_BYTES, Request, Response};

/// How long accepting rests after it has failed, which it does while there is no descriptor or memory to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

pub type Handler = dyn Fn(&Request, &mut Client) -> Response + Send + Sync;

pub struct Limits {
    /// The most requests that are answered at once. One more gets 503.
    pub requests: usize,
    /// The most connections that have no whole request yet. One more takes the place of the oldest.
    pub pending: usize,
    /// The time for a whole request to arrive.
    pub request_time: Duration,
    /// The time for a client to take a small response.
    pub response_time: Duration,
}

pub struct Server {
    listener: TcpListener,
    limits: Limits,
    handler: Arc<Handler>,
    /// The oldest comes first.
    pending: VecDeque<Pending>,
    workers: Vec<JoinHandle<()>>,
}

/// A connection that has no thread.
struct Pending {
    stream: TcpStream,
    deadline: Instant,
    state: State,
}

enum State {
    /// It has sent these bytes, which are not a whole request yet.
    Asking(Vec<u8>),
    /// It has been sent an error, and what it still sends is thrown away.
    Refused,
}

impl Server {
    pub fn new(listener: TcpListener, limits: Limits, handler: Arc<Handler>) -> Self {
        Self { listener, limits, handler, pending: VecDeque::new(), workers: Vec::new() }
    }

    /// Serves for as long as the kernel lets it wait for connections.
    pub fn run(mut self) -> io::Result<Infallible> {
        self.listener.set_nonblocking(true)?;
        loop {
            let (has_caller, has_input) = self.wait()?;
            for (connection, has_input) in std::mem::take(&mut self.pending).into_iter().zip(has_input) {
                let connection = if has_input { self.receive(connection) } else { Some(connection) };
                self.pending.extend(connection.and_then(|it| it.unless_overdue(self.limits.request_time)));
            }
            if has_caller {
                self.accept();
            }
        }
    }

    /// Waits for input or the next deadline. Returns whether the listener is ready, and each pending connection.
    fn wait(&self) -> io::Result<(bool, Vec<bool>)> {
        let mut sockets = vec![PollFd::new(&self.listener, PollFlags::IN)];
        sockets.extend(self.pending.iter().map(|connection| PollFd::new(&connection.stream, PollFlags::IN)));
        let timeout = self.pending.iter().map(|connection| connection.deadline).min().map(time_until);
        match poll(&mut sockets, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let is_ready = |socket: &PollFd| !socket.revents().is_empty();
        Ok((is_ready(&sockets[0]), sockets[1..].iter().map(is_ready).collect()))
    }

    fn accept(&mut self) {
        match self.listener.accept().and_then(|(stream, _)| stream.set_nonblocking(true).map(|()| stream)) {
            Ok(stream) => {
                if self.pending.len() >= self.limits.pending {
                    self.drop_oldest();
                }
                let deadline = Instant::now() + self.limits.request_time;
                self.pending.push_back(Pending { stream, deadline, state: State::Asking(Vec::new()) });
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) => {}
            Err(_) => {
                self.drop_oldest();
                thread::sleep(ACCEPT_PAUSE);
            }
        }
    }

    fn drop_oldest(&mut self) {
        if let Some(oldest @ Pending { state: State::Asking(_), .. }) = self.pending.pop_front() {
            oldest.refuse(HttpError(StatusCode::SERVICE_UNAVAILABLE, "there are too many connections".into()));
        }
    }

    /// Reads what has arrived. Returns the connection if it is still pending.
    fn receive(&mut self, mut connection: Pending) -> Option<Pending> {
        let mut buffer = [0; MAX_HEAD_BYTES];
        let held = if let State::Asking(bytes) = &connection.state { bytes.len() } else { 0 };
        let length = match connection.stream.read(&mut buffer[held..]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Some(connection),
            Ok(0) | Err(_) => return None,
            Ok(length) => length,
        };
        let State::Asking(bytes) = &mut connection.state else { return Some(connection) };
        bytes.extend_from_slice(&buffer[held..][..length]);
        match Request::parse(bytes) {
            Ok(None) => Some(connection),
            Ok(Some(request)) => self.start_worker(request, &connection.stream).err().map(|it| connection.refuse(it)),
            Err(error) => Some(connection.refuse(error)),
        }
    }

    fn start_worker(&mut self, request: Request, stream: &TcpStream) -> Result<(), HttpError> {
        let unavailable = |reason| HttpError(StatusCode::SERVICE_UNAVAILABLE, reason);
        self.workers.retain(|worker| !worker.is_finished());
        if self.workers.len() >= self.limits.requests {
            return Err(unavailable(format!("{} requests are being answered already", self.limits.requests)));
        }
        let (handler, patience) = (Arc::clone(&self.handler), self.limits.response_time);
        // The thread gets a copy, so that the client can still be told if there is no thread.
        let worker = stream.try_clone().map(Client::new).and_then(|mut client| {
            thread::Builder::new().spawn(move || {
                let response = handler(&request, &mut client);
                // A client that does not take its answer cannot be told so.
                _ = client.answer(&response, patience);
            })
        });
        self.workers.push(worker.map_err(|error| unavailable(format!("cannot take another request: {error}")))?);
        Ok(())
    }
}

impl Pending {
    fn unless_overdue(self, request_time: Duration) -> Option<Self> {
        match self.state {
            _ if Instant::now() < self.deadline => Some(self),
            State::Refused => None,
            State::Asking(_) => {
                let reason = format!("the request did not arrive within {}", humantime::format_duration(request_time));
                Some(self.refuse(HttpError(StatusCode::REQUEST_TIMEOUT, reason)))
            }
        }
    }

    /// Sends an error. It is the connection's first output, and so fits in the socket's buffer.
    fn refuse(mut self, error: HttpError) -> Self {
        _ = self.stream.write_all(&messages::encode(&error.into()));
        _ = self.stream.shutdown(Shutdown::Write);
        Self { stream: self.stream, deadline: Instant::now() + LINGER, state: State::Refused }
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use heapprof_testkit::wait_until;
    use rustix::net::sockopt;

    use super::*;

    /// Starts a server with one place for a request and two for pending connections, and small socket buffers.
    fn start(body_bytes: usize) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        sockopt::set_socket_send_buffer_size(&listener, 4096).unwrap();
        let address = listener.local_addr().unwrap();
        let (request_time, response_time) = (Duration::from_secs(100), Duration::from_secs(1));
        let limits = Limits { requests: 1, pending: 2, request_time, response_time };
        let server = Server::new(listener, limits, Arc::new(move |_, _| messages::text("x".repeat(body_bytes))));
        thread::spawn(|| server.run());
        address
    }

    fn send(address: SocketAddr, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    fn status(stream: &mut TcpStream) -> String {
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        String::from_utf8_lossy(&start[9..]).into()
    }

    #[test]
    fn a_client_that_does_not_read_is_dropped() {
        let address = start(500_000);
        let mut stalled = send(address, "GET / HTTP/1.1\r\n\r\n");
        assert_eq!(status(&mut stalled), "200");
        wait_until("the only place to be free", || {
            thread::sleep(Duration::from_millis(50));
            status(&mut send(address, "GET / HTTP/1.1\r\n\r\n")) == "200"
        });
        assert_eq!(stalled.read_to_end(&mut Vec::new()).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }

    #[test]
    fn the_oldest_unfinished_request_makes_room_for_a_new_one() {
        let address = start(1);
        let [mut oldest, _other] = [send(address, "GET /"), send(address, "GET /")];
        assert_eq!(status(&mut send(address, "GET / HTTP/1.1\r\n\r\n")), "200");
        assert_eq!(status(&mut oldest), "503");
    }
}
