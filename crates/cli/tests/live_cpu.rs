//! CPU time in `run`, `dump`, `watch` and `serve`.

mod subjects;

use heapprof_testkit::{Run, Scratch, read_profile, total_under, wait_until};
use subjects::{Holder, compile, files_in, only_child_of, parse, request, serve, signal};

/// `burn_cpu` takes half a second, which is 50 samples.
const ONE_BURN: std::ops::RangeInclusive<i64> = 40..=60;

#[test]
fn cpu_time_is_dumped_while_a_program_runs_and_collected_when_it_is_killed() {
    let scratch = Scratch::new();
    let mut holder = Holder::by(scratch.heapprof(&["run", "--cpu", "-o", "out/"]).arg(compile(&scratch, "holder")));
    let pid = only_child_of(holder.running.pid());
    holder.step('b');
    scratch.heapprof(&["dump", &pid.to_string(), "-o", "now.cpu.pb.gz"]).run().expect_success();
    scratch.heapprof(&["dump", &pid.to_string(), "-o", "now.prof"]).run().expect_success();
    scratch.heapprof(&["dump", "now.prof", "-o", "converted.pb.gz"]).run().expect_success();
    scratch.heapprof(&["dump", &pid.to_string()]).run().expect_stdout(".m0.pb.gz\n").expect_stdout(".m0.cpu.pb.gz\n");
    signal(pid, "KILL");
    holder.running.finish().expect_stderr("Leak summary: 1000000 bytes");
    assert_eq!(files_in(&scratch.join("out"), "").len(), 3);
    for file in ["now.cpu.pb.gz".into(), "converted.pb.gz".into(), format!("out/heapprof.{pid}.cpu.pb.gz")] {
        let samples = total_under(&read_profile(&scratch.join(&file)), "samples", "burn_cpu");
        assert!(ONE_BURN.contains(&samples), "{file}: {samples}");
    }
}

#[test]
fn serve_and_watch_show_only_the_cpu_time_of_their_period() {
    let scratch = Scratch::new();
    let mut holder = Holder::start(&scratch, "cpu:true,seed:1");
    let (_server, port) = serve(&scratch, &holder.pid);
    let burnt = || total_under(&parse(&request(port, "GET /debug/pprof/profile?seconds=0.3").1), "samples", "burn_cpu");
    let mut watch = scratch.heapprof(&["watch", &holder.pid, "--sort", "cpu", "--interval", "200ms"]).start();
    watch.wait_for_output("*CPU");
    holder.step('b');
    watch.wait_for_output("%  burn_cpu at holder.c:");
    assert_eq!(burnt(), 0);
    wait_until("a scrape that meets a burn", || {
        holder.send('b');
        burnt() > 0
    });
}
