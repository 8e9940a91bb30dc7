//! Commands on many processes: `--tree`, several pids, and the table of processes.

mod ctl;
mod dump;
#[path = "../machine/mod.rs"]
mod machine;
mod margins;
mod real_servers;
mod reports;
mod run;
mod serve;
mod stat;
#[path = "../subjects/mod.rs"]
mod subjects;
mod watch;

use std::process::Command;

use heapprof_testkit::{Run, Scratch, wait_until};
use serde_json::Value;
use subjects::{Holder, compile, signal};

const EXACT: &str = "lg_prof_sample:0";
const OFF_AND_EXACT: &str = "prof_active:false,lg_prof_sample:0";

/// `programs/prefork.c`, once its two workers have started.
struct Service {
    master: Holder,
    pid: String,
    workers: [u32; 2],
}

impl Service {
    fn start(scratch: &Scratch, conf: &str) -> Self {
        Self::by(&mut scratch.profiled(compile(scratch, "prefork"), conf))
    }

    fn by(command: &mut Command) -> Self {
        let master = Holder::by(command);
        let mut service = Self { pid: master.pid.clone(), master, workers: [0; 2] };
        wait_until("two workers", || service.started().len() == 2);
        service.workers = service.started().try_into().unwrap();
        service.workers.sort_unstable();
        service
    }

    fn started(&self) -> Vec<u32> {
        let stdout = self.master.running.stdout();
        stdout.lines().filter_map(|line| line.strip_prefix("started ")?.parse().ok()).collect()
    }

    /// Has the master start a process of the kind that the letter stands for, and returns its pid.
    fn add(&mut self, letter: char) -> u32 {
        let count = self.started().len();
        self.master.step(letter);
        wait_until("the new process", || self.started().len() > count);
        self.started()[count]
    }

    /// Signals a worker, and waits until it has obeyed.
    fn order(&self, worker: u32, signal_name: &str) {
        let answers = || self.master.running.stdout().matches(&format!(" {worker}\n")).count();
        let before = answers();
        signal(worker, signal_name);
        wait_until("the worker's answer", || answers() > before);
    }

    fn leak_in(&self, worker: u32) {
        self.order(worker, "USR1");
    }

    fn kill(&self, worker: u32) {
        signal(worker, "KILL");
        let stat = || std::fs::read_to_string(format!("/proc/{worker}/stat"));
        wait_until("the worker's end", || stat().ok().is_none_or(|stat| stat.contains(") Z ")));
    }

    /// Ends the master alone, which makes orphans of its workers.
    fn end_master(&mut self) {
        self.master.send('q');
        wait_until("the master's end", || self.master.running.child.try_wait().unwrap().is_some());
    }
}

/// What `top --json` printed.
#[derive(Debug)]
struct Top(Value);

impl Top {
    #[track_caller]
    fn of(scratch: &Scratch, arguments: &[&str]) -> Self {
        let outcome = scratch.heapprof(&["top", "--json"]).args(arguments).run().expect_success();
        Self(serde_json::from_str(&outcome.stdout).unwrap())
    }

    fn flat(&self, function: &str) -> i64 {
        let row = self.0["rows"].as_array().unwrap().iter().find(|row| row["name"] == function);
        row.map_or(0, |row| row["flat"].as_i64().unwrap())
    }

    fn processes(&self) -> &[Value] {
        self.0["processes"].as_array().unwrap()
    }

    #[track_caller]
    fn process(&self, pid: u32) -> &Value {
        self.processes().iter().find(|row| row["pid"] == pid).unwrap_or_else(|| panic!("no pid {pid} in {self:?}"))
    }

    fn warnings(&self) -> Vec<&str> {
        self.0["warnings"].as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect()
    }
}

fn is_sampling(scratch: &Scratch, pid: u32) -> bool {
    scratch.heapprof(&["watch", &pid.to_string(), "-n1"]).run().expect_success().stdout.contains("sampling is on")
}

/// The last line that has `text`, with single spaces between its words.
#[track_caller]
fn line_with(output: &str, text: &str) -> String {
    let line = output.lines().rfind(|line| line.contains(text)).unwrap_or_else(|| panic!("no {text:?} in\n{output}"));
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}
