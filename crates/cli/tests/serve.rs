//! `heapprof ctl` and `heapprof serve`: windows of sampling, and profiles over HTTP.

mod subjects;

use std::thread;

use heapprof_testkit::{Run, Scratch, require, total_under, wait_until};
use subjects::{Holder, dump, free_port, go_top, number_after, parse, request, serve};

const OFF_AND_EXACT: &str = "prof_active:false,lg_prof_sample:0";

fn is_sampling(scratch: &Scratch, pid: &str) -> bool {
    scratch.heapprof(&["watch", pid, "-n1"]).run().expect_success().stdout.contains("sampling is on")
}

fn grown(scratch: &Scratch, holder: &Holder) -> i64 {
    total_under(&dump(scratch, &holder.pid), "alloc_space", "grow_cache")
}

#[test]
fn a_window_records_just_what_happens_in_it() {
    let scratch = Scratch::new();
    let mut holder = Holder::start(&scratch, OFF_AND_EXACT);
    holder.step('g');
    let mut ctl = scratch.heapprof(&["ctl", &holder.pid, "on", "--for", "10m"]).start();
    ctl.wait_for_output("was off, and is on for 10m");
    holder.step('g');
    ctl.signal(libc::SIGINT);
    ctl.finish().expect_stderr("is off;");
    holder.step('g');
    assert_eq!(grown(&scratch, &holder), 300_000);

    scratch.heapprof(&["ctl", &holder.pid, "on"]).run().expect_success();
    scratch.heapprof(&["ctl", &holder.pid, "off", "--for", "50ms"]).run().expect_success().expect_stderr("is on;");
    holder.step('g');
    assert_eq!(grown(&scratch, &holder), 600_000);
}

#[test]
fn a_window_ends_even_if_ctl_is_killed() {
    let scratch = Scratch::new();
    let mut holder = Holder::start(&scratch, OFF_AND_EXACT);
    let mut ctl = scratch.heapprof(&["ctl", &holder.pid, "on", "--for", "1"]).start();
    ctl.wait_for_output("is on");
    drop(ctl);
    wait_until("the window's end", || !is_sampling(&scratch, &holder.pid));
    holder.step('g');
    assert_eq!(grown(&scratch, &holder), 0);
}

#[test]
fn heap_and_allocs_are_gos_profiles_with_names_and_lines() {
    let scratch = Scratch::new();
    let mut holder = Holder::start(&scratch, "");
    let (server, port) = serve(&scratch, &holder.pid);
    for (path, shown, grown) in [("heap?gc=1", "inuse_space", 0), ("allocs", "alloc_space", 300_000)] {
        let profile = parse(&request(port, &format!("GET /debug/pprof/{path}")).1);
        let types: Vec<_> = profile.sample_types.iter().map(|kind| kind.name.as_str()).collect();
        assert_eq!(types, ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"]);
        assert_eq!(profile.default_type.as_deref(), Some(shown));
        assert_eq!(
            [total_under(&profile, shown, "hold_blocks"), total_under(&profile, shown, "grow_cache")],
            [1_000_000, grown]
        );
        assert!(profile.functions.iter().any(|function| function.file.ends_with("holder.c")));
        holder.step('g');
    }
    for (line, status, text) in [
        ("GET /debug/pprof/", 200, "/debug/pprof/allocs"),
        ("GET /debug/pprof/cmdline", 200, "holder"),
        ("GET /debug/pprof/goroutine", 404, "/debug/pprof/heap"),
        ("GET /debug/pprof/heap?seconds=-1", 400, "seconds must be"),
        ("GET /debug/pprof/heap?seconds=1e99", 400, "seconds must be"),
        ("GET /debug/pprof/profile?seconds=1", 501, "cpu:true"),
        ("DELETE /debug/pprof/heap", 405, "GET"),
    ] {
        let (found, body) = request(port, line);
        assert!(found == status && String::from_utf8_lossy(&body).contains(text), "{line}: {found}");
    }
    scratch.heapprof(&["serve", &holder.pid, "--listen", &port.to_string()]).run().expect_stderr("cannot listen on");

    holder.running.signal(libc::SIGKILL);
    server.finish().expect_success().expect_stderr("has ended");
}

#[test]
fn seconds_gives_the_change_and_samples_only_meanwhile() {
    let scratch = Scratch::new();
    let mut holder = Holder::start(&scratch, "lg_prof_sample:0");
    holder.step('g');
    scratch.heapprof(&["ctl", &holder.pid, "off"]).run().expect_success();
    let (_server, port) = serve(&scratch, &holder.pid);
    // On a machine that stalls for seconds, the blocks may miss a window. Another is opened then.
    wait_until("a window that the blocks fall in", || {
        let scrape = thread::spawn(move || parse(&request(port, "GET /debug/pprof/heap?seconds=4").1));
        wait_until("the window", || is_sampling(&scratch, &holder.pid) || scrape.is_finished());
        holder.step('g');
        let was_in_time = is_sampling(&scratch, &holder.pid);
        let change = scrape.join().unwrap();
        assert_eq!(total_under(&change, "inuse_space", "hold_blocks"), 0);
        assert!(!was_in_time || total_under(&change, "inuse_space", "grow_cache") == 300_000);
        assert!(!is_sampling(&scratch, &holder.pid));
        was_in_time
    });
}

#[test]
fn go_pprof_shows_what_redis_allocated_in_a_window() {
    require!("redis-server", "redis-tools", "golang-go");
    let scratch = Scratch::new();
    let redis_port = free_port().to_string();
    let mut command = scratch.profiled("redis-server", "prof_active:false,seed:1");
    let mut redis = command.args(["--bind", "127.0.0.1", "--port", &redis_port, "--save", ""]).start();
    redis.wait_for_output("Ready to accept");
    let pid = redis.pid().to_string();
    let ask =
        |words: &[&str]| scratch.command("redis-cli").args(["-p", &redis_port]).args(words).run().expect_success();

    ask(&["setrange", "before", "30000000", "x"]);
    let mut ctl = scratch.heapprof(&["ctl", &pid, "on", "--for", "10m"]).start();
    ctl.wait_for_output("is on");
    ask(&["setbit", "during", "160000000", "1"]);
    ctl.signal(libc::SIGTERM);
    ctl.finish();
    ask(&["setrange", "after", "30000000", "x"]);

    let (_server, port) = serve(&scratch, &pid);
    let table = go_top(&scratch, &[&format!("http://127.0.0.1:{port}/debug/pprof/heap")]);
    let row = table.lines().find(|line| line.ends_with(" setbitCommand")).expect(&table);
    let bytes = number_after(row.split_whitespace().nth(3).unwrap(), "");
    assert!((20_000_000..23_000_000).contains(&bytes) && !table.contains("setrangeCommand"), "{table}");
}
