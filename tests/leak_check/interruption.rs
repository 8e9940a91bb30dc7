//! Signals that come while the final report is being made.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use heapprof_testkit::{Run, Running, wait_until};

use crate::Program;

const REQUESTS_TO_END: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

impl Program {
    fn start_without_core(&self, way: &str) -> Running {
        self.scratch.profiled("prlimit", "leak_check:true").arg("--core=0").arg(&self.path).arg(way).start()
    }

    /// The input stays open, so only the signal can end the report.
    #[track_caller]
    fn expect_prompt_end(&self, mut running: Running, signal: i32) {
        running.signal(signal);
        wait_until("the end of the report", || running.child.try_wait().unwrap().is_some());
        let outcome = running.finish();
        assert_eq!(outcome.status.signal(), Some(signal), "{outcome:?}");
        assert_eq!(self.scratch.files(""), std::slice::from_ref(&self.path));
    }
}

#[test]
fn a_signal_that_would_have_ended_the_process_ends_the_report_and_leaves_no_file() {
    let program = Program::new("long_report.c", &[]);
    for signal in REQUESTS_TO_END {
        let mut running = program.start_without_core("default");
        running.wait_for_output("reporting");
        program.expect_prompt_end(running, signal);
    }
}

#[test]
fn a_signal_ends_the_report_while_threads_are_stopped_and_the_tracer_goes_too() {
    let program = Program::new("long_report.c", &[]);
    let running = program.start_without_core("threads");
    let tracer_of = |task: fs::DirEntry| {
        let status = fs::read_to_string(task.path().join("status")).ok()?;
        let tracer = status.split_once("TracerPid:")?.1.split_whitespace().next()?;
        status.contains("tracing stop").then(|| tracer.to_owned())
    };
    let mut tracer = None;
    wait_until("a stopped thread", || {
        tracer = fs::read_dir(format!("/proc/{}/task", running.pid())).unwrap().flatten().find_map(tracer_of);
        tracer.is_some()
    });
    program.expect_prompt_end(running, libc::SIGTERM);
    let status = format!("/proc/{}/status", tracer.unwrap());
    wait_until("the tracer's end", || fs::read_to_string(&status).ok().is_none_or(|text| text.contains("zombie")));
}

#[test]
fn a_signal_that_the_program_handles_or_blocks_waits_for_the_report() {
    let program = Program::new("long_report.c", &[]);
    for (way, handled) in [("handled", 4), ("blocked", 0)] {
        let mut running = program.start_without_core(way);
        running.wait_for_output("reporting");
        REQUESTS_TO_END.into_iter().for_each(|signal| running.signal(signal));
        // By then a signal could have interrupted the report.
        std::thread::sleep(std::time::Duration::from_millis(700));
        let outcome = running.finish().expect_success().expect_stderr("Leak summary");
        assert_eq!(outcome.stdout, format!("reporting\n{}", "handled on its own stack\n".repeat(handled)));
    }
}
