//! The report page and the SVG flame graph, in headless Chromium. `browser/` has the steps.

use heapprof_testkit::{Run, Scratch, repository, require};

use crate::{compile, succeeds, write};

#[test]
fn pages_respond_without_errors_or_requests() {
    require!("chromium", "nodejs");
    let scratch = Scratch::new();
    compile(&scratch, "series.c", &[]);
    scratch.profiled("./series", "prof_prefix:dumps/p").run().expect_success();
    succeeds(&scratch, &["report", "dumps", "-o", "series.html"]);
    succeeds(&scratch, &["flame", "dumps", "-o", "flame.svg"]);

    scratch.command("strip").arg(compile(&scratch, "call_sites.cpp", &[])).run().expect_success();
    scratch.profiled("./call_sites", "prof_prefix:stripped/p").run().expect_success();
    succeeds(&scratch, &["report", "stripped", "-o", "stripped.html"]);

    write(&scratch, "before.folded", "main;vanished 30\n");
    write(&scratch, "after.folded", "main;</script><img src=x onerror=alert(1)><!-- 10\n");
    succeeds(&scratch, &["report", "after.folded", "--base", "before.folded", "-o", "change.html"]);
    succeeds(&scratch, &["report", "after.folded", "--base", "after.folded", "-o", "empty.html"]);

    write(&scratch, "swap.before", "main;old;fill 1000\nmain;young;fill 10\n");
    write(&scratch, "swap.after", "main;old;fill 10\nmain;young;fill 1010.5\n");
    succeeds(&scratch, &["report", "swap.after", "--base", "swap.before", "-o", "swap.html"]);

    let steps = repository("crates/cli/tests/reports/browser/steps.mjs");
    scratch.command("node").arg(steps).run().expect_success().expect_stdout("all steps passed");
}
