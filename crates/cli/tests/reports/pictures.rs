//! `heapprof flame` and `heapprof graph`.

use heapprof_testkit::{Run, Scratch, require};

use crate::{FOLDED, compile, fails, read, succeeds, top, write};

/// Red and blue of the first `#rrggbb` after `mark` in the line that has `name`.
fn red_and_blue(picture: &str, name: &str, mark: &str) -> (u8, u8) {
    let colour = picture.lines().find(|line| line.contains(name)).unwrap().split(mark).nth(1).unwrap();
    (u8::from_str_radix(&colour[..2], 16).unwrap(), u8::from_str_radix(&colour[4..6], 16).unwrap())
}

#[test]
fn folded_output_reads_back_the_same() {
    let scratch = Scratch::new();
    write(&scratch, "in.folded", format!("{FOLDED}main;idle 5\n"));
    succeeds(&scratch, &["flame", "in.folded", "-o", "out.folded"]);
    let expected = "main;idle 15\nmain;parse 10\nmain;parse;parse;token 50\nmain;render;token 30\n";
    assert_eq!(read(&scratch, "out.folded"), expected);
    assert_eq!(top(&scratch, &["out.folded"]).json["rows"], top(&scratch, &["in.folded"]).json["rows"]);
}

#[test]
fn boxes_are_as_wide_as_their_share() {
    let scratch = Scratch::new();
    write(&scratch, "in.folded", FOLDED);
    succeeds(&scratch, &["flame", "in.folded", "-o", "out.svg"]);
    let svg = read(&scratch, "out.svg");
    let render = svg.lines().find(|line| line.contains("<title>render (30, 30.0%)")).unwrap();
    assert!(render.contains(r#"x="836.000""#) && render.contains(r#"width="354.000""#), "{render}");
}

#[test]
fn growth_is_red_and_shrinkage_blue() {
    let scratch = Scratch::new();
    write(&scratch, "before.folded", "main;grew 10\nmain;vanished 30\n");
    write(&scratch, "after.folded", "main;grew 40\n");
    for (command, file, mark) in [("flame", "out.svg", "fill=\"#"), ("graph", "out.dot", "fillcolor=\"#")] {
        succeeds(&scratch, &[command, "after.folded", "--base", "before.folded", "-o", file]);
        let picture = read(&scratch, file).replace("Red grew", "");
        let (grew, vanished) = (red_and_blue(&picture, "grew", mark), red_and_blue(&picture, "vanished", mark));
        assert!(grew.0 > grew.1 + 40 && vanished.1 > vanished.0 + 40, "{picture}");
    }
}

#[test]
fn graphviz_draws_each_format_and_its_absence_is_explained() {
    require!("graphviz");
    let scratch = Scratch::new();
    write(&scratch, "in.folded", FOLDED);
    for (file, magic) in [("g.svg", &b"<?xml"[..]), ("g.pdf", b"%PDF"), ("g.PNG", b"\x89PNG")] {
        succeeds(&scratch, &["graph", "in.folded", "-o", file]);
        assert!(std::fs::read(scratch.join(file)).unwrap().starts_with(magic));
    }
    let without_graphviz = |file| scratch.heapprof(&["graph", "in.folded", "-o", file]).env("PATH", "/nowhere").run();
    without_graphviz("g.dot").expect_success();
    assert!(!without_graphviz("h.svg").expect_stderr("install the package graphviz").status.success());
    assert!(!scratch.join("h.svg").exists());
}

#[test]
fn a_large_graph_keeps_the_leaves_and_bridges_the_chains() {
    let scratch = Scratch::new();
    let chain: String = (0..100).map(|n| format!("link_{n};")).collect();
    write(&scratch, "in.folded", format!("main;{chain}fork;left 60\nmain;{chain}fork;right 40\n"));
    let dot =
        succeeds(&scratch, &["graph", "in.folded", "--nodes", "5", "-o", "-"]).expect_stdout("5 of 104 functions");
    dot.expect_stdout("\"left\\n60 (60.0%)\"").expect_stdout("\"fork\\ncum 100").expect_stdout("style=dashed");
}

#[test]
fn names_stay_text_in_pictures() {
    require!("graphviz", "python3");
    const NAME: &str = r#"</text><b>"&lt\N]]>\"#;
    let scratch = Scratch::new();
    write(&scratch, "in.folded", format!("main;{NAME} 1\nmain;\u{ffff}\x1b 1\n"));
    let print_texts = "import sys, xml.etree.ElementTree as t; print([*t.parse(sys.argv[1]).getroot().itertext()].count(sys.argv[2]))";
    for command in ["flame", "graph"] {
        succeeds(&scratch, &[command, "in.folded", "-o", "out.svg"]);
        let found =
            scratch.command("/usr/bin/python3").args(["-c", print_texts, "out.svg", NAME]).run().expect_success();
        assert_eq!(found.stdout, "1\n", "{}", read(&scratch, "out.svg"));
    }
}

#[test]
fn an_unknown_extension_is_refused_before_anything_is_overwritten() {
    let scratch = Scratch::new();
    write(&scratch, "in.folded", FOLDED);
    write(&scratch, "precious.heap", "kept");
    for (command, advice) in [("flame", ".svg or .folded"), ("graph", ".png or .dot"), ("report", ".html")] {
        fails(&scratch, &[command, "in.folded", "-o", "precious.heap"]).expect_stderr(advice);
    }
    assert_eq!(read(&scratch, "precious.heap"), "kept");
}

#[test]
fn the_reason_for_unnamed_frames_is_in_pictures_and_json_as_on_stderr() {
    const REASON: &str = "no symbol covers some addresses in call_sites";
    let scratch = Scratch::new();
    scratch.command("strip").arg(compile(&scratch, "call_sites.cpp", &[])).run().expect_success();
    scratch.profiled("./call_sites", "prof_prefix:dumps/p").run().expect_success();
    let table = top(&scratch, &["dumps"]);
    assert_eq!(table.stderr.matches(REASON).count(), 1, "{table:?}");
    assert!(table.json["warnings"][0].as_str().unwrap().starts_with(REASON), "{table:?}");
    for (command, file) in [("flame", "out.svg"), ("graph", "out.dot")] {
        succeeds(&scratch, &[command, "dumps", "-o", file]).expect_stderr(REASON);
        assert!(read(&scratch, file).contains(REASON));
    }
}

#[test]
fn a_long_note_keeps_its_end_in_a_call_graph() {
    let scratch = Scratch::new();
    let program = format!("./{}", "long_name_".repeat(12));
    compile(&scratch, "call_sites.cpp", &[]);
    scratch.command("strip").args(["call_sites", "-o", &program]).run().expect_success();
    scratch.profiled(&program, "prof_prefix:dumps/p").run().expect_success();
    let table = top(&scratch, &["dumps"]);
    let note = table.json["warnings"][0].as_str().unwrap();
    assert!(note.len() > 200, "{note}");
    let dot = succeeds(&scratch, &["graph", "dumps", "-o", "-"]).stdout;
    assert!(dot.replace("\\l", " ").contains(note), "{dot}");
}
