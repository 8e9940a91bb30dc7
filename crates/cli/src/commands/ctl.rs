//! `heapprof ctl`: switches sampling in a running process.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::process::live::{Process, Sampling, deadline_after};
use crate::util::signals::{self, Signals};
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
    let signals = Signals::block(signals::ENDING);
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
    output::warn(format_args!("sampling in process {pid} was {}, and is {}{length}", word(before), word(wanted)));
    let Some(window) = window else { return Ok(ExitCode::SUCCESS) };

    let interruption = wait(window, &process, &signals)?;
    match wanted {
        Sampling::Until(deadline) => table.close_window(deadline)?,
        _ if table.sampling()? == Sampling::Off => table.set_sampling(before)?,
        _ => {}
    }
    let after = word(table.sampling()?);
    output::warn(format_args!("sampling in process {pid} is {after}; `heapprof top {pid}` shows what was recorded"));
    if let Some(signal) = interruption {
        signals.deliver(signal);
    }
    Ok(ExitCode::SUCCESS)
}

/// Gives the signal that cut the window short, if any, and fails if the process ends.
fn wait(window: Duration, process: &Process, signals: &Signals) -> Result<Option<i32>> {
    let start = Instant::now();
    while let Some(left) = window.checked_sub(start.elapsed()) {
        if let Some(signal) = signals.next(left.min(Duration::from_secs(1))) {
            return Ok(Some(signal.number));
        }
        process.table()?;
    }
    Ok(None)
}

fn word(sampling: Sampling) -> &'static str {
    if sampling == Sampling::Off { "off" } else { "on" }
}
