//! The margin beside a process's growth.

use heapprof_testkit::{Run, Scratch, wait_until};

use crate::subjects::{compile, files_in};
use crate::{EXACT, Service, Top, line_with};

/// A leak of 100 blocks of 3,000 bytes then gets about 18 samples.
const SPARSE: &str = "lg_prof_sample:14,seed:1";

#[test]
fn sampled_growth_has_a_margin_and_exact_growth_has_none() {
    for (conf, is_sampled) in [(SPARSE, true), (EXACT, false)] {
        let scratch = Scratch::new();
        let service = Service::start(&scratch, conf);
        let [leaking, idle] = service.workers;
        scratch.heapprof(&["dump", &service.pid, "--tree", "-o", "before/"]).run().expect_success();
        service.leak_in(leaking);

        let arguments = [&service.pid, "--tree", "--base", "before"];
        let top = Top::of(&scratch, &arguments);
        // Only one stack has changed, so its error is that of the process.
        let leak = top.0["rows"].as_array().unwrap().iter().find(|row| row["name"] == "leak_in_worker").unwrap();
        let [error, expected] = [&top.process(leaking)["change_error"], &leak["error"]].map(|it| it.as_f64().unwrap());
        assert!((error - expected).abs() <= 1.0 && (error > 0.0) == is_sampled, "{top:?}");
        assert!(top.process(leaking)["error"].as_f64().unwrap() >= error, "{top:?}");
        assert_eq!(top.process(idle)["change_error"], 0);

        let text = scratch.heapprof(&["top"]).args(arguments).run().expect_success().stdout;
        assert_eq!(line_with(&text, &format!("worker {leaking}")).contains('±'), is_sampled, "{text}");
        assert_eq!(line_with(&text, " title").contains("growth margin"), is_sampled, "{text}");
        assert!(!line_with(&text, &format!("worker {idle}")).contains('±'), "{text}");
    }
}

#[test]
fn watch_and_run_show_the_margin_too() {
    let scratch = Scratch::new();
    let mut run = scratch.heapprof(&["run", "-o", "out/", "--conf", &format!("{SPARSE},dump_every:200ms")]);
    let service = Service::by(run.arg(compile(&scratch, "prefork")));
    let worker = service.workers[0];
    let is_workers = |path: &std::path::PathBuf| path.to_string_lossy().contains(&format!(".{worker}."));
    wait_until("the worker's first dump", || files_in(&scratch.join("out"), ".pb.gz").iter().any(is_workers));
    let mut watch = scratch.heapprof(&["watch", &service.pid, "--tree", "--interval", "50ms"]).start();
    let title = format!("worker {worker}");
    watch.wait_for_output(&title);
    service.leak_in(worker);
    wait_until("a margin", || line_with(&watch.stdout(), &title).contains('±'));
    let stderr = service.master.running.finish().expect_success().stderr;
    assert!(line_with(&stderr, &title).contains('±') && stderr.contains(" MARGIN "), "{stderr}");
}
