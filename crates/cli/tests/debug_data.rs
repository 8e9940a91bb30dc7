//! Functions, lines and inlined frames from debug data in its less usual forms, and never a wrong line without it.

use std::process::Command;

use heapprof_testkit::{Run, Scratch, repository, require};

/// The line of the allocation in `inlined_helper`, which is not one of `main`'s.
const WRONG_LINES: [&str; 2] = ["main at call_sites.cpp:16", "main call_sites.cpp:16"];

fn shell(scratch: &Scratch, script: &str) {
    scratch.command("sh").args(["-ec", script]).run().expect_success();
}

fn built(script: &str) -> Scratch {
    let scratch = Scratch::new();
    std::fs::copy(repository("crates/cli/tests/programs/call_sites.cpp"), scratch.join("call_sites.cpp")).unwrap();
    shell(&scratch, script);
    scratch
}

fn summary(scratch: &Scratch) -> String {
    scratch.profiled("./app", "lg_prof_sample:0,prof_prefix:out/p").run().expect_success().stderr
}

/// The table and the warnings of `top --lines`.
fn top(scratch: &Scratch, options: &[&str]) -> String {
    let top = scratch.heapprof(&["top", "out", "--lines"]).args(options).run().expect_success();
    top.stdout + &top.stderr
}

#[track_caller]
fn assert_right_lines(text: &str, case: &str) {
    let text = text.replace(" at ", " ");
    for frame in ["shop::Cart::add call_sites.cpp:9", "inlined_helper call_sites.cpp:16", "main call_sites.cpp:30"] {
        assert!(text.contains(frame), "{case}: no {frame} in\n{text}");
    }
    assert!(!text.contains("cannot find"), "{case}: {text}");
}

#[track_caller]
fn assert_right_lines_everywhere(script: &str) {
    let scratch = built(script);
    assert_right_lines(&summary(&scratch), script);
    assert_right_lines(&top(&scratch, &[]), script);
}

#[test]
fn gccs_split_dwarf_is_read() {
    for flags in ["-gdwarf-4", "-gdwarf-5", "-gdwarf-5 -fdebug-types-section -gz"] {
        assert_right_lines_everywhere(&format!("g++ -O2 -gsplit-dwarf {flags} call_sites.cpp -o app"));
    }
    assert_right_lines_everywhere("g++ -O2 -gsplit-dwarf -gdwarf-4 call_sites.cpp -o app; dwp -e app; rm *.dwo");
}

#[test]
fn clangs_split_dwarf_is_read() {
    require!("clang", "llvm");
    for flags in ["-gdwarf-4", "-gdwarf-5", "-gdwarf-5 -fdebug-types-section -fsplit-dwarf-inlining"] {
        let build = format!("clang++ -O2 -gsplit-dwarf {flags} -c call_sites.cpp; clang++ call_sites.o -o app");
        assert_right_lines_everywhere(&build);
        assert_right_lines_everywhere(&format!("{build}; llvm-dwp call_sites.dwo -o app.dwp; rm *.dwo"));
    }
}

#[test]
fn rusts_split_debuginfo_is_read() {
    for kind in ["packed", "unpacked"] {
        let scratch = Scratch::new();
        // From the repository, so that rustup picks the project's toolchain.
        let mut rustc = Command::new("rustc");
        rustc.current_dir(repository("crates/cli/tests/programs")).args(["-O", "-g", "forgets.rs"]);
        rustc.arg(format!("-Csplit-debuginfo={kind}")).arg("-o").arg(scratch.join("app")).run().expect_success();
        let summary = summary(&scratch);
        assert!(summary.contains("forgets at forgets.rs:7") && summary.contains("with_capacity"), "{kind}: {summary}");
        let table = top(&scratch, &[]);
        assert!(table.contains("forgets forgets.rs:8") && !table.contains("cannot find"), "{kind}: {table}");
    }
}

#[test]
fn a_dwarf_5_supplementary_file_is_read() {
    require!("dwz");
    assert_right_lines_everywhere("g++ -O2 -g call_sites.cpp -o app; cp app twin; dwz -5 -m shared.sup app twin");
}

#[test]
fn missing_or_stale_dwarf_gives_a_reason_and_no_wrong_line() {
    require!("dwz");
    let split = "g++ -O2 -g -gsplit-dwarf call_sites.cpp";
    let dwz = "g++ -O2 -g call_sites.cpp -o app; cp app twin; dwz -m shared.sup app twin";
    for script in [
        format!("{split} -o app; mkdir store; mv *.dwo store"),
        format!("{split} -o app; mkdir store; cp app *.dwo store; {split} -DREBUILT -o app; cp store/app ."),
        format!("{dwz}; mkdir store; mv shared.sup store"),
        format!("{dwz} -5; mkdir store; mv shared.sup store"),
    ] {
        let scratch = built(&script);
        let (summary, table) = (summary(&scratch), top(&scratch, &[]));
        assert!(summary.contains("main in app+0x"), "{script}: {summary}");
        assert!(!WRONG_LINES.iter().any(|line| summary.contains(line) || table.contains(line)), "{summary}{table}");
        assert_eq!(table.matches("cannot find the .dwo, .dwp or dwz files").count(), 1, "{script}: {table}");
        assert_right_lines(&top(&scratch, &["--debug-dir", "store"]), &script);
    }
}

#[test]
fn mini_debug_info_names_a_stripped_program_in_reports() {
    require!("xz-utils");
    let scratch = built(
        "g++ -O2 -g call_sites.cpp -o app; objcopy --only-keep-debug app mini; strip --strip-debug mini; xz mini
         objcopy --strip-all --add-section .gnu_debugdata=mini.xz app",
    );
    assert!(summary(&scratch).contains("Names are missing in app: it is stripped"));
    let table = top(&scratch, &[]);
    assert!(table.contains("shop::Cart::add") && !table.contains("no symbol covers"), "{table}");
}

#[test]
fn a_section_that_claims_an_impossible_size_costs_only_the_lines() {
    use object::{Object, ObjectSection};

    let scratch = built("g++ -O2 -g -gz call_sites.cpp -o whole");
    let mut bytes = std::fs::read(scratch.join("whole")).unwrap();
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&bytes[..]).unwrap();
    let (header, _) = file.section_by_name(".debug_info").unwrap().file_range().unwrap();
    // The size is the second word of the section's compression header.
    bytes[header as usize + 8..][..8].copy_from_slice(&(1_u64 << 50).to_le_bytes());
    std::fs::write(scratch.join("damaged"), bytes).unwrap();
    shell(&scratch, "install damaged app");
    for text in [summary(&scratch), top(&scratch, &[])] {
        assert!(text.contains("shop::Cart::add") && !text.contains("out of memory"), "{text}");
    }
}
