//! `heapprof top`, the options that all reports share, and their manners.

use heapprof_testkit::{Run, Scratch};

use crate::{FOLDED, read, succeeds, top, write};

fn with_folded() -> Scratch {
    let scratch = Scratch::new();
    write(&scratch, "now.folded", FOLDED);
    scratch
}

#[test]
fn a_recursive_function_counts_once_in_each_stack() {
    let table = top(&with_folded(), &["now.folded"]);
    assert_eq!((table.json["type"].as_str(), table.json["unit"].as_str()), (Some("samples"), Some("count")));
    assert_eq!(table.names(), ["token", "parse", "idle", "main", "render"]);
    assert_eq!((table.total(), table.flat_and_cum("parse"), table.flat_and_cum("main")), (100, (10, 60), (0, 100)));
}

#[test]
fn focus_and_ignore_choose_whole_stacks() {
    let scratch = with_folded();
    assert_eq!(top(&scratch, &["now.folded", "--focus", "^tok"]).total(), 80);
    assert_eq!(top(&scratch, &["now.folded", "--focus", "^tok", "--ignore", "parse"]).total(), 30);
    succeeds(&scratch, &["top", "now.folded", "--focus", "absent"]).expect_stderr("leave no stack");
}

#[test]
fn a_hidden_function_gives_its_share_to_its_caller() {
    let scratch = with_folded();
    let table = top(&scratch, &["now.folded", "--hide", "token"]);
    assert_eq!((table.total(), table.flat("parse"), table.flat("render")), (100, 60, 30));
    assert_eq!(top(&scratch, &["now.folded", "--hide", "."]).flat("token"), 80);
}

#[test]
fn a_base_is_subtracted() {
    let scratch = with_folded();
    write(&scratch, "before.folded", "main;parse 10\nmain;idle 25\nmain;gone 5\n");
    let table = top(&scratch, &["now.folded", "--base", "before.folded"]);
    assert_eq!((table.total(), table.flat("idle"), table.flat("gone"), table.flat("token")), (60, -15, -5, 80));
    succeeds(&scratch, &["top", "now.folded", "--base", "before.folded"]).expect_stdout("+80   80.0%");
    assert!(top(&scratch, &["now.folded", "--base", "now.folded"]).names().is_empty());
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let scratch = Scratch::new();
    write(&scratch, "wide.folded", (0..20_000).map(|n| format!("main;function_{n} 1\n")).collect::<String>());
    for command in ["top", "top --json", "flame -o -", "report -o -"] {
        let script = format!("set -o pipefail; \"$0\" {command} wide.folded | head -c 10");
        let outcome = scratch.command("bash").args(["-c", &script]).arg(heapprof_testkit::command()).run();
        assert_eq!(outcome.expect_success().stderr, "");
    }
}

#[test]
fn colour_is_for_terminals_and_names_cannot_steer_them() {
    let scratch = Scratch::new();
    write(&scratch, "odd.folded", "main;\x1b[2J\u{9b}2Jwipe 1\n");
    for arguments in [&["top", "odd.folded"][..], &["top", "odd.folded", "--json"]] {
        assert!(!succeeds(&scratch, arguments).expect_stdout("wipe").stdout.contains(['\x1b', '\u{9b}']));
    }
    let on_terminal = |no_color: &str| {
        let line = format!("'{}' top odd.folded", heapprof_testkit::command().display());
        let mut script = scratch.command("script");
        script.args(["-qec", &line, "screen"]).env("TERM", "xterm").env("NO_COLOR", no_color).run().expect_success();
        read(&scratch, "screen")
    };
    assert!(on_terminal("").contains("\x1b[1m") && !on_terminal("").contains("\x1b[2J"));
    assert!(!on_terminal("1").contains('\x1b'));
}

#[test]
fn each_help_has_examples() {
    for command in ["top", "flame", "graph", "list", "growth", "report"] {
        succeeds(&Scratch::new(), &[command, "--help"]).expect_stdout(&format!("  heapprof {command} "));
    }
}
