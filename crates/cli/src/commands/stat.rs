//! `heapprof stat`: kernel counters and resource use of a command.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use heapprof_format::summary::shell_word;
use heapprof_format::units::bytes;
use serde_json::{Map, Value, json};

use crate::perf::{Count, Counters, DEFAULT_EVENTS, Event, Reading, Scope, events_named};
use crate::process::child::{Children, Ended, shell_status};
use crate::util::output;

/// Count kernel events and resource use while a command runs
#[derive(clap::Args)]
pub struct Arguments {
    /// Events under perf's names, separated by commas: page-faults, cache-misses, kmem:kmalloc, cycles:u
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    /// Count on the whole machine
    #[arg(short, long)]
    all_cpus: bool,
    /// Print one line of JSON on stdout, in place of the table on stderr
    #[arg(long)]
    json: bool,
    /// Write the result to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show the type and config that each event is opened with
    #[arg(short, long)]
    verbose: bool,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

struct Measurement {
    readings: Vec<Reading>,
    elapsed: Duration,
    child: Ended,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut counters = open_counters(&arguments)?;
    if arguments.all_cpus {
        counters.iter_mut().try_for_each(|counters| counters.switch(true))?;
    }
    let start = Instant::now();
    let mut children = match Children::start(Command::new(&arguments.command[0]).args(&arguments.command[1..])) {
        Ok(children) => children,
        Err(status) => return Ok(status),
    };
    let child = children.wait_for_first(drop)?;
    let elapsed = start.elapsed();
    counters.iter_mut().try_for_each(|counters| counters.switch(false))?;
    let readings = counters.into_iter().map(Counters::read).collect::<Result<_>>()?;

    let measurement = Measurement { readings, elapsed, child };
    let text = if arguments.json { format!("{}\n", measurement.json()) } else { measurement.table(&arguments) };
    match &arguments.output {
        // The measurement may have taken hours, so it is shown when it cannot be stored.
        Some(path) => {
            output::write_file(path, text.as_bytes()).inspect_err(|_| _ = io::stderr().write_all(text.as_bytes()))?
        }
        None if arguments.json => _ = io::stdout().write_all(text.as_bytes()),
        None => _ = io::stderr().write_all(text.as_bytes()),
    }
    Ok(children.exit_like(child.status))
}

/// Opens the counters. Lack of permission is an error only if the user asked for that event or for the whole machine,
/// since resource use can be shown without any rights.
fn open_counters(arguments: &Arguments) -> Result<Vec<Counters>> {
    let has_chosen_events = !arguments.events.is_empty();
    let scope = if arguments.all_cpus { Scope::machine()? } else { Scope::Children };
    let mut all = Vec::new();
    let list = if has_chosen_events { arguments.events.join(",") } else { DEFAULT_EVENTS.into() };
    for event in events_named(&list)? {
        let Event { name, kind, config, .. } = event.clone();
        match config {
            None => output::warn(format_args!("this kernel has no tracepoint {name}")),
            Some(config) if arguments.verbose => {
                output::warn(format_args!("{name}: type {}, config {config:#x}", kind as u32));
            }
            Some(_) => {}
        }
        let counters = Counters::open(event, &scope)?;
        if counters.is_refused() && (has_chosen_events || arguments.all_cpus) {
            bail!("permission denied for {name}: {}", scope.permission_advice());
        }
        all.push(counters);
    }
    if all.iter().any(Counters::is_refused) {
        output::warn(format_args!("some events are not permitted: {}", scope.permission_advice()));
    }
    Ok(all)
}

fn seconds(time: libc::timeval) -> f64 {
    (time.tv_sec * 1_000_000 + time.tv_usec) as f64 / 1e6
}

impl Measurement {
    fn json(&self) -> Value {
        let (mut events, mut shares, mut user_only) = (Map::new(), Map::new(), Vec::new());
        for reading in &self.readings {
            let name = &reading.event.name;
            events.insert(name.clone(), Value::Null);
            if let Count::Counted { value, share } = reading.count {
                events[name] = value.into();
                if share < 1.0 {
                    shares.insert(name.clone(), share.into());
                }
            }
            if reading.user_only {
                user_only.push(name);
            }
        }
        let usage = &self.child.usage;
        json!({
            "events": events,
            "scaled_from": shares,
            "user_space_only": user_only,
            "elapsed_seconds": self.elapsed.as_secs_f64(),
            "user_seconds": seconds(usage.ru_utime),
            "system_seconds": seconds(usage.ru_stime),
            "peak_resident_bytes": usage.ru_maxrss << 10,
            "minor_faults": usage.ru_minflt,
            "major_faults": usage.ru_majflt,
            "voluntary_context_switches": usage.ru_nvcsw,
            "involuntary_context_switches": usage.ru_nivcsw,
            "exit_status": shell_status(self.child.status),
        })
    }

    fn table(&self, arguments: &Arguments) -> String {
        let command: Vec<_> = arguments.command.iter().map(|word| shell_word(&word.to_string_lossy())).collect();
        let (command, usage) = (command.join(" "), &self.child.usage);
        let whose =
            if arguments.all_cpus { format!("the machine, during `{command}`") } else { format!("`{command}`") };
        let resources = [
            (format!("{:.3} s", self.elapsed.as_secs_f64()), "elapsed"),
            (format!("{:.3} s", seconds(usage.ru_utime)), "user"),
            (format!("{:.3} s", seconds(usage.ru_stime)), "system"),
            (bytes(usage.ru_maxrss << 10), "peak resident size"),
            (usage.ru_minflt.to_string(), "minor faults"),
            (usage.ru_majflt.to_string(), "major faults"),
            (usage.ru_nvcsw.to_string(), "voluntary context switches"),
            (usage.ru_nivcsw.to_string(), "involuntary context switches"),
        ];
        let events: String = self.readings.iter().map(event_row).collect();
        let resources: String = resources.iter().map(|(figure, label)| row(figure, label)).collect();
        format!("\nEvents of {whose}:\n{events}\nResource use of the command:\n{resources}")
    }
}

fn row(figure: &str, label: &str) -> String {
    format!("{figure:>18}  {label}\n")
}

fn event_row(reading: &Reading) -> String {
    let mut label = reading.event.name.clone();
    if reading.user_only {
        label += "  (user space only: see kernel.perf_event_paranoid)";
    }
    let figure = match reading.count {
        Count::Counted { value, .. } if reading.event.is_clock() => format!("{:.2} ms", value as f64 / 1e6),
        Count::Counted { value, share } if share < 1.0 => {
            label += &format!("  (scaled from {:.1}% of the time)", share * 100.0);
            format!("~{value}")
        }
        Count::Counted { value, .. } => value.to_string(),
        Count::NotCounted => "not counted".into(),
        Count::NotSupported => "not supported".into(),
        Count::NotPermitted => "not permitted".into(),
    };
    row(&figure, &label)
}
