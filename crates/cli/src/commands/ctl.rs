//! `heapprof ctl`: switches sampling in a running process.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::process::live::{Process, Sampling, deadline_after};
use crate::util::signals::{self, BlockedSignals};
use crate::util::{output, time};

/// Switch heap sampling on or off in a running process
#[derive(clap::Args)]
pub struct Arguments {
    /// A profiled process
    pid: u32,
    /// What sampling is to be
    #[arg(ignore_case = true)]
    switch: Switch,
    /// Wait this long, then switch back; Ctrl-C switches back early
    #[arg(long = "for", value_name = "TIME", value_parser = time::parse_duration)]
    window: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { pid, switch, window } = arguments;
    let signals = BlockedSignals::block(signals::TERMINATION);
    let process = Process::attach(pid)?;
    let table = process.table()?;
    let before = table.sampling()?;
    let wanted = match (switch, window) {
        (Switch::Off, _) => Sampling::Off,
        (Switch::On, None) => Sampling::On,
        (Switch::On, Some(window)) => Sampling::Until(deadline_after(window)),
    };
    table.set_sampling(wanted)?;
    let length = window.map(|window| format!(" for {}", humantime::format_duration(window))).unwrap_or_default();
    output::warn(format_args!(
        "sampling in process {pid} was {}, and is {}{length}",
        on_or_off(before),
        on_or_off(wanted)
    ));
    let Some(window) = window else { return Ok(ExitCode::SUCCESS) };

    let interruption = wait(window, &process, &signals)?;
    match wanted {
        Sampling::Until(deadline) => table.close_window(deadline)?,
        // If somebody has switched sampling on meanwhile, their choice stands.
        _ if table.sampling()? == Sampling::Off => table.set_sampling(before)?,
        _ => {}
    }
    let after = on_or_off(table.sampling()?);
    output::warn(format_args!("sampling in process {pid} is {after}; `heapprof top {pid}` shows what was recorded"));
    if let Some(signal) = interruption {
        signals.deliver(signal);
    }
    Ok(ExitCode::SUCCESS)
}

/// Waits for the window to pass. Returns the signal that cut it short, if any, and fails if the process ends.
fn wait(window: Duration, process: &Process, signals: &BlockedSignals) -> Result<Option<i32>> {
    let start = Instant::now();
    while let Some(left) = window.checked_sub(start.elapsed()) {
        if let Some(signal) = signals.next(left.min(Duration::from_secs(1))) {
            return Ok(Some(signal.number));
        }
        process.table()?;
    }
    Ok(None)
}

fn on_or_off(sampling: Sampling) -> &'static str {
    if sampling == Sampling::Off { "off" } else { "on" }
}
