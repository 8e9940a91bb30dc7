//! What `stat` measured, as a table and as JSON.

use std::time::Duration;

use heapprof_format::summary::shell_word;
use heapprof_format::units::bytes;
use serde_json::{Map, Value, json};

use super::Arguments;
use crate::perf::{Count, Reading};
use crate::process::child::{Ended, shell_status};

pub struct Measurement {
    pub readings: Vec<Reading>,
    pub elapsed: Duration,
    pub subject: Subject,
}

pub enum Subject {
    /// The command that we ran.
    Command(Box<Ended>),
    /// Processes that were already running. Only a parent learns of a process's resource use, so there is none.
    Running {
        name: String,
        /// The processes at the start of the count.
        pids: Vec<u32>,
        /// The status of the command that set the length of the count, if there was one.
        exit_status: Option<u8>,
    },
}

fn seconds(time: libc::timeval) -> f64 {
    (time.tv_sec * 1_000_000 + time.tv_usec) as f64 / 1e6
}

impl Measurement {
    pub fn json(&self) -> Value {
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
        let mut json = match &self.subject {
            Subject::Command(child) => resource_use_as_json(child),
            Subject::Running { pids, exit_status, .. } => json!({"pids": pids, "exit_status": exit_status}),
        };
        json["events"] = events.into();
        json["scaled_from"] = shares.into();
        json["user_space_only"] = json!(user_only);
        json["elapsed_seconds"] = self.elapsed.as_secs_f64().into();
        json
    }

    pub fn table(&self, arguments: &Arguments) -> String {
        let events: String = self.readings.iter().map(event_row).collect();
        let elapsed = row(&format!("{:.3} s", self.elapsed.as_secs_f64()), "elapsed");
        let child = match &self.subject {
            Subject::Command(child) => child,
            Subject::Running { name, .. } => return format!("\nEvents of {name}:\n{events}\n{elapsed}"),
        };
        let command: Vec<_> = arguments.command.iter().map(|word| shell_word(&word.to_string_lossy())).collect();
        let command = command.join(" ");
        let whose =
            if arguments.all_cpus { format!("the machine, during `{command}`") } else { format!("`{command}`") };
        format!(
            "\nEvents of {whose}:\n{events}\nResource use of the command:\n{elapsed}{}",
            resource_rows(&child.usage)
        )
    }
}

fn resource_use_as_json(Ended { usage, status, .. }: &Ended) -> Value {
    json!({
        "user_seconds": seconds(usage.ru_utime),
        "system_seconds": seconds(usage.ru_stime),
        "peak_resident_bytes": usage.ru_maxrss << 10,
        "minor_faults": usage.ru_minflt,
        "major_faults": usage.ru_majflt,
        "voluntary_context_switches": usage.ru_nvcsw,
        "involuntary_context_switches": usage.ru_nivcsw,
        "exit_status": shell_status(*status),
    })
}

fn resource_rows(usage: &libc::rusage) -> String {
    let resources = [
        (format!("{:.3} s", seconds(usage.ru_utime)), "user"),
        (format!("{:.3} s", seconds(usage.ru_stime)), "system"),
        (bytes(usage.ru_maxrss << 10), "peak resident size"),
        (usage.ru_minflt.to_string(), "minor faults"),
        (usage.ru_majflt.to_string(), "major faults"),
        (usage.ru_nvcsw.to_string(), "voluntary context switches"),
        (usage.ru_nivcsw.to_string(), "involuntary context switches"),
    ];
    resources.iter().map(|(figure, label)| row(figure, label)).collect()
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
