//! `heapprof watch` on a tree.

use heapprof_testkit::{Run, Scratch, wait_until};

use crate::{EXACT, OFF_AND_EXACT, Service, line_with};

#[test]
fn a_row_names_its_worker_and_the_table_follows_the_tree() {
    let scratch = Scratch::new();
    let mut service = Service::start(&scratch, EXACT);
    let ([first, second], pid) = (service.workers, service.pid.clone());
    let mut watch = scratch.heapprof(&["watch", &pid, "--tree", "--interval", "50ms", "--sort", "growth"]).start();
    watch.wait_for_output(&format!("the tree of pid {pid}: 3 running   sampling is on"));
    assert!(line_with(&watch.stdout(), "hold_in_worker").starts_with("195.3 KiB 0 B"));
    assert!(line_with(&watch.stdout(), "hold_in_worker").contains(&format!(" {first} +1 hold_in_worker")));

    // Growth counts from the first reading, which must not fall before the new worker's first block.
    watch.signal(libc::SIGSTOP);
    let late = service.add('w');
    watch.signal(libc::SIGCONT);
    watch.wait_for_output(&format!("worker {late}"));
    service.kill(second);
    service.end_master();
    service.leak_in(late);
    wait_until("the leak", || watch.stdout().contains("390.6 KiB   +293.0 KiB"));
    watch.wait_for_output("2 running, 2 ended");
    let text = watch.stdout();
    assert!(line_with(&text, "leak_in_worker").contains(&format!("/s {late} leak_in_worker")), "{text}");
    assert!(line_with(&text, &format!("worker {second}")).starts_with(&format!("{second} ended 97.7 KiB")), "{text}");
    drop(service);
    watch.finish().expect_success().expect_stderr(&format!("the tree of pid {pid} has ended"));
}

#[test]
fn a_remark_on_every_worker_is_one_line() {
    let scratch = Scratch::new();
    let service = Service::start(&scratch, OFF_AND_EXACT);
    let [first, second] = service.workers.map(|pid| pid.to_string());
    let outcome = scratch.heapprof(&["watch", &first, &second, "-n1"]).run().expect_success();
    assert_eq!(outcome.stdout.matches("Only part of the heap").count(), 1);
    let outcome = outcome.expect_stdout(&format!("pids {first} and {second}: Only part"));
    outcome.expect_stdout(&format!("sampling is off: `heapprof ctl {first} {second} on` starts it"));
}
