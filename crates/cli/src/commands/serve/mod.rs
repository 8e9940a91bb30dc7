//! `heapprof serve`: the profiles of running processes over HTTP, where Go's net/http/pprof has them.

mod client;
mod endpoints;
mod messages;
mod readings;
mod server;
mod windows;

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use self::endpoints::Endpoints;
use self::server::{Limits, Server};
use self::windows::MAX_WINDOWS;
use crate::process::live::ChosenProcesses;
use crate::util::output;
use crate::util::signals::{self, BlockedSignals};

/// Serve the profiles of running processes to pprof, Parca and Pyroscope
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    processes: ChosenProcesses,
    /// HOST:PORT, or a port on loopback; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:6060", value_parser = parse_address)]
    listen: SocketAddr,
}

/// There are more places than windows, so that requests which wait cannot keep a plain scrape out. All the sockets
/// together stay well under the usual limit of 1024 descriptors.
const LIMITS: Limits = Limits {
    requests: MAX_WINDOWS + 16,
    pending: 256,
    request_time: Duration::from_secs(5),
    response_time: Duration::from_secs(10),
};

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok(SocketAddr::from(([127, 0, 0, 1], port)));
    }
    let addresses = text.to_socket_addrs().map_err(|error| format!("expected HOST:PORT or a port: {error}"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".into())
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { processes, listen } = arguments;
    let signals = BlockedSignals::block(signals::TERMINATION);
    let group = processes.attach()?;
    let (served, ending) = (group.to_string(), group.ending());
    let left_out = group.visit(|process| process.table().map(drop)).left_out.line();
    let endpoints = Arc::new(Endpoints::new(group)?);
    let failed = || format!("cannot listen on {listen}; choose another address with --listen");
    let listener = TcpListener::bind(listen).with_context(failed)?;
    let address = listener.local_addr().with_context(failed)?;
    let shared = Arc::clone(&endpoints);
    let server = Server::new(listener, LIMITS, Arc::new(move |request, client| shared.answer(request, client)));
    let server = thread::Builder::new().spawn(|| server.run()).context("cannot start a thread")?;
    output::warn(format_args!("serving {served} at http://{address}/debug/pprof/"));
    left_out.iter().for_each(output::warn);
    if !address.ip().is_loopback() {
        output::warn("there is no password: whoever reaches this address can read the profile and switch sampling on");
    }

    while endpoints.follow_processes() {
        if server.is_finished() {
            endpoints.close_windows();
            let Err(error) = server.join().map_err(|_| anyhow!("the server has stopped"))?;
            return Err(error).context("cannot wait for connections");
        }
        if let Some(signal) = signals.next(Duration::from_millis(100)) {
            endpoints.close_windows();
            signals.deliver(signal.number);
            return Ok(ExitCode::SUCCESS);
        }
    }
    output::warn(ending);
    Ok(ExitCode::SUCCESS)
}
