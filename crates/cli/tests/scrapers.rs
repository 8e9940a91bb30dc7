//! `heapprof serve` as scrapers see it: the times in its profiles, and clients that are slow, many or gone.

mod subjects;

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::{Duration, SystemTime};

use heapprof_testkit::{Run, Scratch, require, wait_until};
use subjects::{Holder, number_after, parse, request, serve};

const FOR_AN_HOUR: &str = "GET /debug/pprof/heap?seconds=3600 HTTP/1.1\r\n\r\n";

fn send(port: u16, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn status(mut stream: &TcpStream) -> u32 {
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    number_after(&String::from_utf8_lossy(&answer), "HTTP/1.1 ")
}

fn has_answer(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    let has_answer = stream.peek(&mut [0]).is_ok();
    stream.set_nonblocking(false).unwrap();
    has_answer
}

fn is_sampling(scratch: &Scratch, pid: &str) -> bool {
    scratch.heapprof(&["watch", pid, "-n1"]).run().expect_success().stdout.contains("sampling is on")
}

fn threads_of(pid: u32) -> usize {
    std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().count()
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

#[test]
fn only_a_change_has_a_duration_and_times_are_gos() {
    require!("golang-go");
    let scratch = Scratch::new();
    let holder = Holder::start(&scratch, "cpu:true");
    let (_server, port) = serve(&scratch, &holder.pid);
    const WINDOW: u64 = 300_000_000;
    for (path, has_duration, time_before, time_after) in [
        ("allocs", false, 0, 0),
        ("heap?seconds=", false, 0, 0),
        ("allocs?seconds=0.3", true, WINDOW, 0),
        ("profile?seconds=0.3", true, 0, WINDOW),
    ] {
        let asked = now();
        let body = request(port, &format!("GET /debug/pprof/{path}")).1;
        let (answered, origin) = (now(), parse(&body).origin);
        assert!((asked + time_before..=answered - time_after).contains(&origin.time.unwrap()), "{path}");
        assert!(origin.started.is_some(), "{path}");
        std::fs::write(scratch.join("scraped"), body).unwrap();
        let mut pprof = scratch.command("go");
        let raw = pprof.args(["tool", "pprof", "-raw", "-symbolize=none", "scraped"]).run().expect_success().stdout;
        assert_eq!(raw.contains("\nDuration: "), has_duration, "{path}: {raw}");
    }
}

#[test]
fn one_too_many_gets_503_and_clients_that_leave_free_their_places() {
    let scratch = Scratch::new();
    let holder = Holder::start(&scratch, "prof_active:false");
    let (server, port) = serve(&scratch, &holder.pid);
    let idle_threads = threads_of(server.pid());
    let clients: Vec<_> = (0..100).map(|_| send(port, FOR_AN_HOUR)).collect();
    wait_until("all but 64 to be refused", || clients.iter().filter(|client| has_answer(client)).count() == 36);
    let (refused, waiting): (Vec<_>, Vec<_>) = clients.into_iter().partition(has_answer);
    assert!(refused.into_iter().all(|client| status(&client) == 503));
    wait_until("a plain scrape", || request(port, "GET /debug/pprof/allocs").0 == 200);
    assert!(is_sampling(&scratch, &holder.pid));

    drop(waiting);
    wait_until("the places to be free", || threads_of(server.pid()) == idle_threads);
    assert!(!is_sampling(&scratch, &holder.pid));
    assert_eq!(request(port, "GET /debug/pprof/heap?seconds=0.01").0, 200);
}

#[test]
fn a_client_that_leaves_ends_only_the_sampling_that_nobody_else_needs() {
    let scratch = Scratch::new();
    let holder = Holder::start(&scratch, "prof_active:false");
    let (server, port) = serve(&scratch, &holder.pid);
    let idle_threads = threads_of(server.pid());
    let wait_for_requests = |count| wait_until("the requests", || threads_of(server.pid()) == idle_threads + count);
    let mut ctl = scratch.heapprof(&["ctl", &holder.pid, "on", "--for", "10m"]).start();
    ctl.wait_for_output("is on");
    let client = send(port, FOR_AN_HOUR);
    wait_for_requests(1);
    drop(client);
    wait_for_requests(0);
    assert!(is_sampling(&scratch, &holder.pid));
    ctl.signal(libc::SIGINT);
    ctl.finish();
    assert!(!is_sampling(&scratch, &holder.pid));

    let shorter = send(port, "GET /debug/pprof/heap?seconds=600 HTTP/1.1\r\n\r\n");
    wait_until("the window", || is_sampling(&scratch, &holder.pid));
    let longer = send(port, FOR_AN_HOUR);
    wait_for_requests(2);
    drop(longer);
    wait_for_requests(1);
    assert!(is_sampling(&scratch, &holder.pid));
    drop(shorter);
    wait_for_requests(0);
    assert!(!is_sampling(&scratch, &holder.pid));
}

#[test]
fn a_client_that_has_only_finished_sending_gets_its_answer() {
    let scratch = Scratch::new();
    let holder = Holder::start(&scratch, "");
    let (_server, port) = serve(&scratch, &holder.pid);
    let client = send(port, "GET /debug/pprof/heap?seconds=0.3 HTTP/1.0\r\n\r\n");
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(status(&client), 200);
}

#[test]
fn half_sent_requests_keep_nobody_out_and_are_timed_out_in_all() {
    let scratch = Scratch::new();
    let holder = Holder::start(&scratch, "");
    let (_server, port) = serve(&scratch, &holder.pid);
    let silent: Vec<_> = (0..70).map(|_| send(port, "GET /debug/pprof/heap HTT")).collect();
    let mut dribbling = send(port, "GET /debug/pprof/heap HTTP/1.1\r\nSlow: ");
    assert_eq!(request(port, "GET /debug/pprof/heap").0, 200);
    wait_until("the time limit", || {
        thread::sleep(Duration::from_millis(100));
        has_answer(&dribbling) || dribbling.write_all(b"x").is_err()
    });
    assert!(silent.iter().chain([&dribbling]).all(|client| status(client) == 408));
}

#[test]
fn oversized_and_malformed_requests_are_refused_without_waiting_for_their_end() {
    let scratch = Scratch::new();
    let holder = Holder::start(&scratch, "");
    let (_server, port) = serve(&scratch, &holder.pid);
    for (text, expected) in [
        (format!("GET /{}", "a".repeat(100_000)), 431),
        (format!("GET / HTTP/1.1\r\n{}", "A: b\r\n".repeat(200)), 431),
        ("POST /debug/pprof/heap HTTP/1.1\r\nContent-Length: 1000000000000\r\n\r\nabc".into(), 405),
        ("\x16\x03\x01\x02\0".into(), 400),
    ] {
        assert_eq!(status(&send(port, &text)), expected, "{text:.40}");
    }
}
