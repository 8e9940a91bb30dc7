//! `heapprof serve`: a process's profiles over HTTP, where Go's net/http/pprof has them.

mod endpoints;

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use oxhttp::Server;

use self::endpoints::Endpoints;
use crate::process::live::Process;
use crate::util::output;
use crate::util::signals::{self, BlockedSignals};

/// Serve a running process's profiles to pprof, Parca and Pyroscope
#[derive(clap::Args)]
pub struct Arguments {
    /// A profiled process
    pid: u32,
    /// HOST:PORT, or a port on loopback; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:6060", value_parser = parse_address)]
    listen: SocketAddr,
}

/// An idle connection is closed after this time, which is longer than scrapers wait between two requests.
const IDLE_LIMIT: Duration = Duration::from_secs(300);

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok(SocketAddr::from(([127, 0, 0, 1], port)));
    }
    let addresses = text.to_socket_addrs().map_err(|error| format!("expected HOST:PORT or a port: {error}"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".into())
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { pid, listen } = arguments;
    let signals = BlockedSignals::block(signals::TERMINATION);
    let endpoints = Arc::new(Endpoints::new(Process::attach(pid)?));
    let failed = || format!("cannot listen on {listen}; choose another address with --listen");
    // The server does not tell which port it got, so a free one is found first.
    let address = TcpListener::bind(listen).and_then(|probe| probe.local_addr()).with_context(failed)?;
    let shared = Arc::clone(&endpoints);
    let server = Server::new(move |request| shared.answer(request)).bind(address);
    server.with_global_timeout(IDLE_LIMIT).with_max_concurrent_connections(64).spawn().with_context(failed)?;
    output::warn(format_args!("serving process {pid} at http://{address}/debug/pprof/"));
    if !address.ip().is_loopback() {
        output::warn("there is no password: whoever reaches this address can read the profile and switch sampling on");
    }

    while !endpoints.process().has_ended() {
        if let Some(signal) = signals.next(Duration::from_millis(250)) {
            endpoints.close_window();
            signals.deliver(signal.number);
            return Ok(ExitCode::SUCCESS);
        }
    }
    output::warn(format_args!("process {pid} has ended"));
    Ok(ExitCode::SUCCESS)
}
