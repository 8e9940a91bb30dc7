//! What `heapprof run` says of a service at its end.

use heapprof_testkit::{Scratch, wait_until};

use crate::subjects::{compile, files_in, finals_in};
use crate::{OFF_AND_EXACT, Service, line_with};

fn run_service(scratch: &Scratch, conf: &str) -> Service {
    Service::by(scratch.heapprof(&["run", "-o", "out/", "--conf", conf]).arg(compile(scratch, "prefork")))
}

#[test]
fn the_closing_table_has_titles_and_growth_even_for_a_killed_worker() {
    let scratch = Scratch::new();
    let service = run_service(&scratch, "lg_prof_sample:0,dump_every:500ms");
    let [leaking, killed] = service.workers;
    let has_dump = |pid| {
        files_in(&scratch.join("out"), ".pb.gz")
            .iter()
            .any(|path| path.to_string_lossy().contains(&format!(".{pid}.2.")))
    };
    // By its third dump, a worker has long had its title.
    wait_until("dumps of each worker", || has_dump(leaking) && has_dump(killed));
    service.leak_in(leaking);
    service.kill(killed);
    let stderr = service.master.running.finish().expect_success().stderr;
    let row = line_with(&stderr, &format!("worker {leaking}"));
    assert!(row.contains(&format!("{leaking} 390.6 KiB +293.0 KiB ")) && row.contains(" exited "), "{stderr}");
    assert!(line_with(&stderr, &format!("worker {killed}")).contains(" killed "), "{stderr}");
    let finals = finals_in(&scratch.join("out"));
    let of_killed = finals.iter().find(|profile| profile.origin.pid == Some(killed)).unwrap();
    assert_eq!(of_killed.origin.title, Some(format!("worker {killed}")));
}

#[test]
fn what_the_workers_figures_lack_is_said_once() {
    let scratch = Scratch::new();
    let service = run_service(&scratch, OFF_AND_EXACT);
    let [first, second] = service.workers;
    let outcome = service.master.running.finish().expect_success();
    outcome.expect_stderr(&format!("<heapprof>: pids {first} and {second}: Only part of the heap was recorded"));
}
