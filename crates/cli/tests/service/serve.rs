//! `heapprof serve` on a tree.

use std::thread;

use heapprof_testkit::{Run, Running, Scratch, total_under, wait_until};

use crate::subjects::{number_after, parse, request};
use crate::{EXACT, OFF_AND_EXACT, Service, is_sampling};

fn serve_tree(scratch: &Scratch, pid: &str) -> (Running, u16) {
    let mut server = scratch.heapprof(&["serve", pid, "--tree", "--listen", "127.0.0.1:0"]).start();
    server.wait_for_output("/debug/pprof/");
    let port = number_after(&server.stderr(), "http://127.0.0.1:") as u16;
    (server, port)
}

#[test]
fn a_scrape_sums_the_workers_of_that_moment() {
    let scratch = Scratch::new();
    let mut service = Service::start(&scratch, EXACT);
    let (server, port) = serve_tree(&scratch, &service.pid);
    let scrape = || parse(&request(port, "GET /debug/pprof/heap").1);
    assert_eq!(total_under(&scrape(), "inuse_space", "hold_in_worker"), 200_000);
    assert!(String::from_utf8(request(port, "GET /debug/pprof/cmdline").1).unwrap().ends_with("prefork"));

    let helper = service.add('h');
    service.add('w');
    let profile = scrape();
    assert_eq!(total_under(&profile, "inuse_space", "hold_in_worker"), 300_000);
    assert_eq!(profile.coverage.notes, [format!("Left out pid {helper} (exe), which is not profiled")]);
    assert_eq!(request(port, "GET /debug/pprof/profile?seconds=1").0, 501);

    service.end_master();
    let orphans = scrape();
    let held = ["hold_in_master", "hold_in_worker"].map(|function| total_under(&orphans, "inuse_space", function));
    assert_eq!(held, [0, 300_000]);
    drop(service);
    server.finish().expect_success().expect_stderr("has ended");
}

#[test]
fn a_window_samples_in_a_worker_that_starts_during_it() {
    let scratch = Scratch::new();
    let mut service = Service::start(&scratch, OFF_AND_EXACT);
    let [first, second] = service.workers;
    let (_server, port) = serve_tree(&scratch, &service.pid);
    let answer = thread::spawn(move || request(port, "GET /debug/pprof/allocs?seconds=15"));
    wait_until("the window", || is_sampling(&scratch, second));
    let late = service.add('w');
    wait_until("sampling in the new worker", || is_sampling(&scratch, late));
    service.leak_in(first);
    service.leak_in(late);
    service.kill(second);
    let profile = parse(&answer.join().unwrap().1);
    assert_eq!(total_under(&profile, "alloc_space", "leak_in_worker"), 600_000);
    assert!(
        profile.coverage.notes.contains(&format!("Left out pid {second}, which has ended")),
        "{:?}",
        profile.coverage
    );
    assert!(!is_sampling(&scratch, first) && !is_sampling(&scratch, late));
}

#[test]
fn cpu_time_is_that_of_all_workers() {
    let scratch = Scratch::new();
    let service = Service::start(&scratch, "cpu:true");
    let (_server, port) = serve_tree(&scratch, &service.pid);
    let answer = thread::spawn(move || request(port, "GET /debug/pprof/profile?seconds=2"));
    while !answer.is_finished() {
        service.order(service.workers[1], "ALRM");
    }
    let profile = parse(&answer.join().unwrap().1);
    assert!(total_under(&profile, "samples", "burn_in_worker") > 0);
}
