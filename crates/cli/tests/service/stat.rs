//! `heapprof stat` on processes that already run.

use heapprof_testkit::{Run, Scratch};
use serde_json::Value;

use crate::Service;
use crate::machine::is_root;
use crate::subjects::compile;

#[test]
fn a_tree_counts_old_and_new_workers_and_a_pid_counts_neither() {
    let scratch = Scratch::new();
    if !is_root() {
        return;
    }
    let mut service = Service::by(&mut scratch.command(compile(&scratch, "prefork")));
    let [first, second] = service.workers;
    let choices =
        [vec![service.pid.clone(), "--tree".into()], vec![service.pid.clone()], vec![format!("{first},{second}")]];
    let counts = choices.map(|choice| {
        let mut stat = scratch.heapprof(&["stat", "--json", "-e", "page-faults", "-p"]).args(choice).start();
        stat.wait_for_output("counting in ");
        stat
    });
    let late = service.add('w');
    for worker in [first, second, late] {
        service.order(worker, "WINCH");
    }
    service.kill(second);
    let thousands_of_faults = counts.map(|stat| {
        stat.signal(libc::SIGINT);
        let json: Value = serde_json::from_str(&stat.finish().expect_success().stdout).unwrap();
        json["events"]["page-faults"].as_u64().unwrap() / 1000
    });
    assert_eq!(thousands_of_faults, [6, 0, 4]);

    let pid = first.to_string();
    for length in [["--for", "50ms"], ["--", "true"]] {
        let stderr =
            scratch.heapprof(&["stat", "-e", "page-faults", "-p", &pid]).args(length).run().expect_success().stderr;
        assert!(
            stderr.contains(&format!("Events of process {pid}:")) && stderr.contains(" 0  page-faults"),
            "{stderr}"
        );
    }
    scratch.heapprof(&["stat", "--tree", "true"]).run().expect_stderr("--tree needs -p PID");
}
