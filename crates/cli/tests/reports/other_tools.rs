//! Totals and names for other profilers' files, beside those of their own readers.

use heapprof_testkit::{Run, Scratch, repository, require, say_skipped};

use crate::{Table, compile, succeeds, top, under_jemalloc, under_tcmalloc, write};

const HEAP_TYPES: [&str; 4] = ["inuse_space", "inuse_objects", "alloc_space", "alloc_objects"];
const RUBY_WORK: [&str; 2] = ["-e", "$kept = Array.new(20_000) { |i| 'x' * (i % 900) }"];

/// The number after `Total:` in what a pprof script prints. Leaving out the mappings spares it seconds of addr2line.
fn script_total(scratch: &Scratch, script: &str, arguments: &[&str], file: &std::path::Path) -> f64 {
    let bytes = std::fs::read(file).unwrap();
    let end = bytes.windows(16).position(|window| window == b"MAPPED_LIBRARIES").unwrap_or(bytes.len());
    write(scratch, ".unmapped", &bytes[..end]);
    let mut command = scratch.command(script);
    let outcome = command.args(["--text", "--show_bytes"]).args(arguments).args(["/bin/true", ".unmapped"]).run();
    let total = outcome.stdout.split("Total: ").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok());
    total.unwrap_or_else(|| panic!("{outcome:?}"))
}

fn assert_totals_agree_with_jeprof(scratch: &Scratch) {
    let file = scratch.file(".heap");
    for kind in HEAP_TYPES {
        let theirs = script_total(scratch, "jeprof", &[&format!("--{kind}")], &file);
        let ours = top(scratch, &[file.to_str().unwrap(), "--type", kind]).total() as f64;
        assert!(theirs > 1000.0 && (ours - theirs).abs() <= theirs / 1000.0, "{kind}: {ours}, and jeprof {theirs}");
    }
}

#[test]
fn jemalloc_totals_are_jeprofs_and_its_own_frames_are_gone() {
    require!("libjemalloc-dev", "ruby");
    let scratch = Scratch::new();
    under_jemalloc(&scratch, "ruby", "prof_final:true,prof_accum:true,lg_prof_sample:16")
        .args(RUBY_WORK)
        .run()
        .expect_success();
    assert_totals_agree_with_jeprof(&scratch);

    let table = top(&scratch, &["."]);
    assert_eq!(table.json["estimated"], true);
    assert!(table.names().contains(&"ruby_run_node"), "{table:?}");
    assert!(!table.names().iter().any(|name| name.contains("jemalloc") || *name == "malloc"), "{table:?}");
}

#[test]
fn gperftools_totals_are_jeprofs() {
    require!("libgoogle-perftools-dev", "libjemalloc-dev", "ruby");
    let scratch = Scratch::new();
    under_tcmalloc(&scratch, "ruby").arg("--disable-gems").args(RUBY_WORK).run().expect_success();
    assert_totals_agree_with_jeprof(&scratch);
    assert_eq!(top(&scratch, &["."]).json["estimated"], false);
}

#[test]
fn jemalloc_without_accumulation_has_no_allocation_figures() {
    require!("libjemalloc-dev");
    let scratch = Scratch::new();
    compile(&scratch, "call_sites.cpp", &[]);
    under_jemalloc(&scratch, "./call_sites", "prof_final:true,lg_prof_sample:0").run().expect_success();
    // jemalloc counts the size class.
    assert_eq!(top(&scratch, &["."]).flat("shop::Cart::add"), 3072);
    crate::fails(&scratch, &["top", ".", "--type", "alloc_space"]).expect_stderr("only inuse_objects, inuse_space");
}

#[test]
fn a_jemalloc_that_is_linked_in_is_removed_from_stacks_too() {
    const ARCHIVE: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc_pic.a";
    require!("libjemalloc-dev");
    let scratch = Scratch::new();
    compile(&scratch, "call_sites.cpp", &[ARCHIVE]);
    let conf = "prof:true,prof_final:true,lg_prof_sample:0";
    scratch.command("./call_sites").env("MALLOC_CONF", conf).run().expect_success();
    let table = top(&scratch, &["."]);
    assert_eq!((table.flat("shop::Cart::add"), table.flat("inlined_helper")), (3072, 512));
}

#[test]
fn go_text_and_proto_agree() {
    require!("golang-go");
    let scratch = Scratch::new();
    let source = repository("crates/cli/tests/programs/go_heap.go");
    scratch.command("go").arg("run").arg(source).env("GOCACHE", scratch.join("cache")).run().expect_success();
    let (text, proto) = (top(&scratch, &["go.txt"]), top(&scratch, &["go.pprof"]));
    assert!(proto.flat("main.hoard") > 32 << 20);
    assert_eq!(text.flat("main.hoard"), proto.flat("main.hoard"));
    assert_eq!((&text.json["estimated"], &proto.json["estimated"]), (&true.into(), &true.into()));
    succeeds(&scratch, &["list", "hoard", "go.txt"]).expect_stdout("14:     kept = append(kept, make([]byte, 64<<10))");
}

#[test]
fn gperftools_cpu_samples_are_google_pprofs() {
    const PROFILER: &str = "/usr/lib/x86_64-linux-gnu/libprofiler.so.0";
    require!("google-perftools", "libgoogle-perftools-dev");
    let scratch = Scratch::new();
    compile(&scratch, "busy_loop.c", &[]);
    scratch.command("./busy_loop").env("LD_PRELOAD", PROFILER).env("CPUPROFILE", "cpu.prof").run().expect_success();
    let table = top(&scratch, &["cpu.prof", "--type", "samples"]);
    assert_eq!(table.total() as f64, script_total(&scratch, "google-pprof", &[], &scratch.join("cpu.prof")));
    assert_eq!(table.names()[0], "spin");
    assert_eq!(top(&scratch, &["cpu.prof"]).total(), table.total() * 10_000_000);
}

/// Whether this machine lets `perf record` run, which containers often do not.
fn perf_record(scratch: &Scratch, options: &[&str]) -> bool {
    compile(scratch, "busy_loop.c", &["-O0"]);
    let outcome = scratch
        .command("perf")
        .args(["record", "-o", "perf.data", "-N", "-F", "997"])
        .args(options)
        .arg("./busy_loop")
        .run();
    let is_refused = ["perf_event_paranoid", "sys_perf_event_open"].iter().any(|sign| outcome.stderr.contains(sign));
    if is_refused && !outcome.status.success() {
        say_skipped("this machine refuses perf record");
        return false;
    }
    outcome.expect_success();
    true
}

fn perf_script_top(scratch: &Scratch, fields: &str, kind: &str) -> Table {
    let pipeline = format!("perf script -i perf.data {fields} | \"$0\" top - --type {kind} \"$@\"");
    Table::of(scratch.command("sh").args(["-c", &pipeline]).arg(heapprof_testkit::command()))
}

#[test]
fn perf_script_samples_are_perf_reports() {
    require!("linux-perf");
    for options in [&["-e", "cpu-clock:u", "-g"][..], &["-e", "cpu-clock:u"]] {
        let scratch = Scratch::new();
        if !perf_record(&scratch, options) {
            return;
        }
        let report =
            ["report", "-i", "perf.data", "--stdio", "-q", "--no-children", "-g", "none", "-F", "sample,symbol"];
        let report = scratch.command("perf").args(report).run().expect_success().stdout;
        let count = |line: &str| line.split_whitespace().next().map_or(0, |count| count.parse::<i64>().unwrap());
        let spin = report.lines().find(|line| line.trim_end().ends_with(" spin")).unwrap();
        let without_files = if options.contains(&"-g") { "-F -dso" } else { "" };
        for fields in ["", without_files, "--header -F +pid,+srcline", "-F comm,tid,period,event,ip,sym,dso"] {
            let table = perf_script_top(&scratch, fields, "samples");
            assert_eq!(table.total(), report.lines().map(count).sum::<i64>(), "{options:?} {fields}");
            assert_eq!(table.flat("spin"), count(spin), "{options:?} {fields}");
            assert!(!options.contains(&"-g") || table.flat_and_cum("main").1 > table.total() / 2, "{table:?}");
        }
    }
}

#[test]
fn perf_events_are_kept_apart() {
    let scratch = Scratch::new();
    let text = "Web Content 2  71/72 [001]  9.000100:        300 cycles:u: \n\
                \t    1149 ns::f(int (*)(char))+0x10 (/opt/my app (new)/app)\n\
                \t    2000 [unknown] (/usr/lib/libz.so.1)\n\n\
                other  80 [000]  9.000200:        700 cycles:u: \n\t    1149 g+0x1 (inlined)\n\n\
                other  80 [000]  9.000300:          5 page-faults:u: \n\t    1149 h+0x1 (/bin/other)\n\n";
    write(&scratch, "perf.txt", text);
    let cycles = top(&scratch, &["perf.txt"]);
    assert_eq!((cycles.json["type"].as_str(), cycles.total()), (Some("cycles:u"), 1000));
    assert_eq!(top(&scratch, &["perf.txt", "--type", "samples"]).total(), 2);
    assert_eq!(top(&scratch, &["perf.txt", "--type", "page-faults:u"]).flat("h"), 5);
    let folded = succeeds(&scratch, &["flame", "perf.txt", "-o", "-"]).stdout;
    assert_eq!(folded, "Web Content 2 (command);[libz.so.1];ns::f(int (*)(char)) 300\nother (command);g 700\n");
}
