//! `heapprof ctl` on a master, and on its tree.

use heapprof_testkit::{Run, Scratch, wait_until};

use crate::subjects::{Holder, compile};
use crate::{EXACT, OFF_AND_EXACT, Service, Top, is_sampling};

#[test]
fn a_master_alone_gets_the_command_that_switches_its_workers() {
    let scratch = Scratch::new();
    let mut service = Service::start(&scratch, OFF_AND_EXACT);
    let ([first, second], pid) = (service.workers, service.pid.clone());
    let helper = service.add('h');
    let stderr = scratch.heapprof(&["ctl", &pid, "on"]).run().expect_success().stderr;
    let expected = format!(
        "heapprof: sampling in process {pid} was off, and is on\nheapprof: the workers of pid {pid} are not switched \
         (pids {first} and {second}): `heapprof ctl {pid} on --tree` switches them too\n"
    );
    assert_eq!(stderr, expected);
    assert!(!is_sampling(&scratch, first));

    let outcome = scratch.heapprof(&["ctl", &pid, "on", "--tree"]).run().expect_success();
    let outcome = outcome.expect_stderr(&format!("in pids {first} and {second} was off, and is on\n"));
    let outcome =
        outcome.expect_stderr(&format!("in pid {pid} was on,")).expect_stderr(&format!("Left out pid {helper}"));
    assert!(is_sampling(&scratch, first) && !outcome.stderr.contains("not switched"));

    scratch.heapprof(&["ctl", &first.to_string(), &second.to_string(), "off"]).run().expect_success();
    assert!(!is_sampling(&scratch, first) && !is_sampling(&scratch, second));
    let childless = Holder::start(&scratch, "");
    assert_eq!(scratch.heapprof(&["ctl", &childless.pid, "on"]).run().stderr.lines().count(), 1);
    for words in [&["on"][..], &[&pid], &["on", &pid], &[&pid, "on", "off"]] {
        let outcome = scratch.heapprof(&["ctl"]).args(words).run().expect_stderr("pids, and then on or off");
        assert_eq!(outcome.status.code(), Some(2));
    }
}

#[test]
fn a_window_reaches_the_workers_and_programs_that_start_in_it() {
    let scratch = Scratch::new();
    let mut service = Service::start(&scratch, OFF_AND_EXACT);
    let [first, second] = service.workers;
    let mut ctl = scratch.heapprof(&["ctl", &service.pid, "--tree", "on", "--for", "10m"]).start();
    ctl.wait_for_output("was off, and is on for 10m");
    service.kill(second);
    let late = service.add('w');
    service.order(first, "USR2");
    for worker in [first, late] {
        wait_until("sampling in a new process", || is_sampling(&scratch, worker));
        service.leak_in(worker);
    }
    ctl.signal(libc::SIGINT);
    ctl.finish().expect_stderr(&format!("is off; `heapprof top {} --tree` shows", service.pid));
    service.leak_in(first);
    service.leak_in(late);
    assert_eq!(Top::of(&scratch, &[&service.pid, "--tree"]).flat("leak_in_worker"), 600_000);
}

#[test]
fn a_worker_that_is_born_in_a_pause_samples_after_it() {
    let scratch = Scratch::new();
    let mut service = Service::start(&scratch, EXACT);
    let [stays_off, other] = service.workers;
    scratch.heapprof(&["ctl", &stays_off.to_string(), "off"]).run().expect_success();
    let mut ctl = scratch.heapprof(&["ctl", &service.pid, "off", "--tree", "--for", "10m"]).start();
    ctl.wait_for_output("was on, and is off for 10m");
    let late = service.add('w');
    assert!(!is_sampling(&scratch, late));
    ctl.signal(libc::SIGINT);
    ctl.finish().expect_stderr(&format!("sampling in pid {stays_off} is off, and in pids "));
    assert_eq!([stays_off, other, late].map(|pid| is_sampling(&scratch, pid)), [false, true, true]);
}

#[test]
fn an_orphan_that_is_born_in_a_pause_samples_after_it() {
    let scratch = Scratch::new();
    compile(&scratch, "prefork");
    // Only its session ties the orphan to the tree.
    let mut service = Service::by(scratch.profiled("sh", EXACT).args(["-c", "setsid ./prefork; true"]));
    let mut ctl = scratch.heapprof(&["ctl", &service.pid, "off", "--tree", "--for", "10m"]).start();
    ctl.wait_for_output("was on, and is off for 10m");
    let orphan = service.add('o');
    assert!(!is_sampling(&scratch, orphan));
    ctl.signal(libc::SIGINT);
    ctl.finish();
    assert!(is_sampling(&scratch, orphan));
}

#[test]
fn a_pause_of_the_master_alone_names_the_worker_that_inherited_it() {
    let scratch = Scratch::new();
    let mut service = Service::start(&scratch, EXACT);
    scratch.heapprof(&["ctl", &service.workers[0].to_string(), "off"]).run().expect_success();
    let mut ctl = scratch.heapprof(&["ctl", &service.pid, "off", "--for", "10m"]).start();
    ctl.wait_for_output("was on, and is off for 10m");
    let late = service.add('w');
    ctl.signal(libc::SIGINT);
    ctl.finish()
        .expect_stderr(&format!("stays off in pid {late}, which began during the pause: `heapprof ctl {late} on`"));
}
