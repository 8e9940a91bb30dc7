//! Folded stacks as other tools write them, and the shares of a change.

use heapprof_testkit::Scratch;

use crate::{Table, fails, succeeds, top, write};

fn top_of(text: &str) -> Table {
    let scratch = Scratch::new();
    write(&scratch, "stacks", text);
    top(&scratch, &["stacks"])
}

#[test]
fn shares_of_a_change_are_the_flame_graphs_in_every_report() {
    let scratch = Scratch::new();
    write(&scratch, "before", "main;old;fill 1000\nmain;young;fill 10\n");
    write(&scratch, "after", "main;old;fill 10\nmain;young;fill 1010\n");
    let report = |words: &[&str]| succeeds(&scratch, &[words, &["after", "--base", "before"]].concat());
    report(&["top"]).expect_stdout("+1000   50.3%  young").expect_stdout("-990  -49.7%  old");
    report(&["graph", "-o", "-"]).expect_stdout("+1000 (50.3%)");
    report(&["flame", "-o", "flame.svg"]);
    assert!(crate::read(&scratch, "flame.svg").contains("young (+1000, 50.3%)"));
    let table = top(&scratch, &["after", "--base", "before"]);
    assert_eq!((table.total(), table.json["whole"].as_i64()), (10, Some(1990)));
}

#[test]
fn two_counts_are_the_change_from_the_first_to_the_second() {
    let table = top_of("main;parse 10 40\nmain;parse;lex 5 5\nmain 1 2\n");
    assert_eq!((table.names(), table.flat("parse"), table.total()), (vec!["parse", "main"], 30, 31));
    assert!(table.stderr.contains("the counts before and after"));
    assert_eq!(top_of("job 1;step 7 10 4\njob 1;step 8 0 3\n").flat("step 7"), -6);
    assert_eq!(top_of("thread 1;main;parse 10 40\nthread 1;main 0 3\n").flat("parse"), 30);

    let scratch = Scratch::new();
    write(&scratch, "stacks", "main;parse 10 40\nmain;draw 20 10\n");
    succeeds(&scratch, &["top", "stacks"]).expect_stdout("+30   75.0%");
}

#[test]
fn a_name_that_ends_in_a_number_is_not_taken_for_a_count() {
    for text in [
        "main;worker 2 40\nmain;idle 5\n",
        "main;worker 2 40\nmain;worker 3 5\n",
        "main;worker 2 40\nmain;worker 2;task 9 5\n",
        "app.py 12;worker 2 40\napp.py 13;idle 9 5\n",
        "main;worker 2; 40\nmain;task 9; 5\n",
        "main;worker 2 40\nmain;task 09 5\n",
        "main;worker 2 40\n",
    ] {
        assert_eq!(top_of(text).flat("worker 2"), 40, "{text}");
    }
    assert!(top_of("main;worker 2 40\nmain;worker 3 5\n").stderr.contains("read as part of the function's name"));
    assert_eq!(top_of("java;Thread 1 40\njava;Compiler 2 5\n").flat("Thread 1"), 40);
    assert_eq!(top_of("java;GC Thread 1 40\njava;Compiler 2 5\n").flat("Compiler 2"), 5);
    assert_eq!(top_of("main;Pool::Thread 1 40\nmain;runThread 2 5\n").flat("Pool::Thread"), 39);
    assert_eq!(top_of("main;worker 2 40\nmain;idle 5\n").stderr, "");
}

#[test]
fn fractions_are_kept_also_beside_whole_counts() {
    let scratch = Scratch::new();
    write(&scratch, "fractions", "main;parse 2.5\nmain;draw 7.25\n");
    write(&scratch, "whole", "main;parse 2\nmain;draw 1e+01\n");
    succeeds(&scratch, &["top", "fractions"]).expect_stdout("samples: 9.75 in").expect_stdout(" 7.25   74.4%");
    let json = top(&scratch, &["fractions"]).json;
    assert_eq!((json["unit"].as_str(), json["rows"][1]["flat"].as_f64()), (Some("count"), Some(2.5)));
    assert_eq!(top(&scratch, &["whole", "fractions"]).json["total"], 21.75);
    let change = succeeds(&scratch, &["flame", "whole", "--base", "fractions", "-o", "-"]);
    assert_eq!(change.stdout, "main;draw 2.75\nmain;parse -0.5\n");

    assert_eq!(top_of("a 9007199254740993.0\n").total(), 9_007_199_254_740_993);
    assert_eq!(top_of("a 20000000000000.75\n").total(), 20_000_000_000_001);
    assert_eq!(top_of("a 0.125\nb 1.500\nc 2\n").json["total"], 3.625);
    assert!(top_of("a 1.500\nb 12.250\n").stderr.contains("read as a decimal point"));
    assert!(top_of("a 0.5\nb 1e-9\n").stderr.contains("1 of the counts are too small"));
}

#[test]
fn fractions_beside_counts_that_leave_them_no_room_are_refused() {
    let scratch = Scratch::new();
    write(&scratch, "small", "main;parse 2.5\n");
    write(&scratch, "large", "main;draw 20000000000000\n");
    write(&scratch, "half", "main;draw 5000000000000.5\n");
    write(&scratch, "other", "main;draw 5000000000001.5\n");
    for words in [&["top", "large", "small"][..], &["top", "large", "--base", "small"], &["top", "half", "other"]] {
        fails(&scratch, words).expect_stderr("round them to whole numbers");
    }
    fails(&scratch, &["growth", "--one-process", "small", "large"]).expect_stderr("round them to whole numbers");
}

#[test]
fn a_first_line_of_several_megabytes_is_read() {
    let frame = format!("{};", "long_name".repeat(30));
    let table = top_of(&format!("# A comment\n{}leaf 7\nmain 1\n", frame.repeat(8000)));
    assert_eq!((table.flat("leaf"), table.total()), (7, 8));
}
