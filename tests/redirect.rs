//! Programs that bring an allocator are followed whole, or the summary says why they are not.

use std::path::PathBuf;
use std::process::Command;

use heapprof_format::{Profile, types};
use heapprof_testkit::{
    Run, Scratch, has_packages_for, held_under, library, read_profile, require, say_skipped, total_under,
};

const EXACT: &str = "lg_prof_sample:0";
/// One sample in 16 KiB gives the 50 MB that the programs churn a spread of 2%.
const SAMPLED: &str = "lg_prof_sample:14,seed:1";

/// One of the programs in `programs/redirect`, built in a folder of its own.
struct Program {
    scratch: Scratch,
    path: PathBuf,
    description: String,
}

fn source(name: &str) -> String {
    format!("tests/programs/redirect/{name}")
}

fn build(name: &str, flags: &[&str]) -> Program {
    let scratch = Scratch::new();
    let path = scratch.compile(&source(name), &[&["-fno-builtin"], flags].concat());
    Program { scratch, path, description: format!("{name} {flags:?}") }
}

fn build_library(scratch: &Scratch, file: &str, name: &str, flags: &[&str]) -> String {
    let flags = [&["-fno-builtin", "-shared", "-fPIC"], flags].concat();
    scratch.compile_as(file, &source(name), &flags).display().to_string()
}

impl Program {
    fn command(&self, conf: &str) -> Command {
        self.scratch.profiled(&self.path, conf)
    }

    /// The program under the library, in a process that cannot make code.
    fn without_new_code(&self, preload: &str) -> Command {
        let mut command = self.scratch.command(self.scratch.compile(&source("no_new_code.c"), &[]));
        command.env("PROFILE_CONF", EXACT).args(["env", &format!("LD_PRELOAD={preload}")]).arg(&self.path);
        command
    }

    /// What the command prints on stderr, and the profiles of its processes.
    #[track_caller]
    fn run(&self, command: &mut Command) -> (String, Vec<Profile>) {
        let outcome = command.run();
        assert!(outcome.status.success(), "{}: {outcome:?}", self.description);
        let files = self.scratch.files(".pb.gz");
        let profiles = files.iter().map(|file| read_profile(file)).collect();
        files.iter().for_each(|file| std::fs::remove_file(file).unwrap());
        (outcome.stderr, profiles)
    }

    #[track_caller]
    fn profile(&self, command: &mut Command) -> Profile {
        let (stderr, mut profiles) = self.run(command);
        assert!(stderr.contains("Leak summary: "), "{}: {stderr}", self.description);
        profiles.remove(0)
    }

    #[track_caller]
    fn expect_leaks(&self, command: &mut Command) {
        let profile = self.profile(command);
        let held = (held_under(&profile, "leak_here"), held_under(&profile, "tidy"));
        assert_eq!(held, ((3000, 3), (0, 0)), "{}", self.description);
    }

    /// Exact mode would hide a block that is counted twice.
    #[track_caller]
    fn expect_followed(&self) {
        self.expect_leaks(&mut self.command(EXACT));
        let profile = self.profile(self.command(SAMPLED).arg("churn"));
        for function in ["by_malloc", "by_calloc", "by_realloc"] {
            self.expect_50_megabytes(&profile, function);
        }
    }

    #[track_caller]
    fn expect_50_megabytes(&self, profile: &Profile, function: &str) {
        let bytes = total_under(profile, types::ALLOC_SPACE, function);
        assert!((45_000_000..55_000_000).contains(&bytes), "{}: {bytes} under {function}", self.description);
    }

    #[track_caller]
    fn expect_refusal(&self, command: &mut Command, reason: &str) -> Vec<Profile> {
        let (stderr, profiles) = self.run(command);
        let says_why = stderr.matches("No leak summary").count() == 1 && stderr.contains(reason);
        assert!(says_why && !stderr.contains("Leak summary"), "{}: {stderr}", self.description);
        assert!(profiles.iter().all(|profile| profile.coverage.unfollowed.is_some()), "{}", self.description);
        profiles
    }
}

#[test]
fn an_executables_allocator_is_followed_however_it_is_compiled() {
    for flags in [
        &["-O0"][..],
        &["-O1"],
        &["-O2", "-rdynamic"],
        &["-Os", "-fno-asynchronous-unwind-tables", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls"],
        &["-fcf-protection=full"],
        &["-no-pie", "-fno-pie"],
        &["-fno-plt", "-Wl,-z,now,--hash-style=sysv,-z,noseparate-code"],
        &["-s", "-rdynamic"],
        &["-s", "-rdynamic", "-fcf-protection=full", "-Os", "-fno-asynchronous-unwind-tables"],
        &["-DRESETS"],
        &["-s", "-rdynamic", "-Os"],
    ] {
        build("own.c", flags).expect_followed();
    }
}

#[test]
fn an_allocator_that_is_not_exported_is_found_by_the_symbol_table() {
    let program = build("own.c", &["-DKIND=__attribute__((noipa,visibility(\"hidden\")))"]);
    let profile = program.profile(&mut program.command(EXACT));
    assert_eq!(held_under(&profile, "leak_here"), (3000, 3));
}

#[test]
fn awkward_first_instructions_are_moved_or_left_alone() {
    for start in [
        "",
        "incl calls(%rip)",
        "cmpl $0, calls(%rip); jl 1f; 1:",
        "xor %eax, %eax; jz 1f; ud2; 1:",
        "jmp 1f; ud2; 1:",
        "push %rax; .cfi_def_cfa_offset 16; call helper; pop %rax; .cfi_def_cfa_offset 8",
        "xor %eax, %eax; 1: inc %eax; cmp $3, %eax; jne 1b",
        "1: incl calls(%rip); testl $3, calls(%rip); jnz 1b",
        "jrcxz 1f; 1:",
    ] {
        build("prologues.c", &[&format!("-DSTART=\"{start}\"")]).expect_followed();
    }
}

#[test]
fn callers_keep_every_register_that_the_allocator_does_not_use() {
    let program = build("registers.c", &[]);
    assert_eq!(held_under(&program.profile(&mut program.command(EXACT)), "leak_here"), (1000, 1));
    program.profile(&mut program.command(SAMPLED));
}

#[test]
fn a_malloc_that_wraps_another_is_counted_once() {
    build("wrapper.c", &[]).expect_followed();
    build("wrapper.c", &["-DNEXT"]).expect_followed();
}

#[test]
fn a_canonical_plt_entry_is_no_allocator() {
    let program = build("user.c", &["-no-pie", "-fno-pie"]);
    program.expect_leaks(&mut program.command("lg_prof_sample:0,redirect:false"));
}

#[test]
fn an_executables_own_operators_are_counted_once_and_may_throw() {
    for (flags, bytes) in [(&[][..], 2000), (&["-static-libgcc"], 2000), (&["-DON_MALLOC"], 2032)] {
        let program = build("operators.cpp", flags);
        assert_eq!(held_under(&program.profile(&mut program.command(EXACT)), "leak_here"), (bytes, 2), "{flags:?}");
        program.expect_50_megabytes(&program.profile(program.command(SAMPLED).arg("churn")), "after_failure");
    }
}

#[test]
fn the_constructors_of_libraries_are_seen_and_may_start_threads() {
    let scratch = Scratch::new();
    let early = build_library(&scratch, "libearly.so", "early.c", &[]);
    let program = build("own.c", &["-Wl,--no-as-needed", &early]);
    let profile = program.profile(&mut program.command(EXACT));
    assert_eq!((held_under(&profile, "leak_early"), held_under(&profile, "leak_here")), ((700, 1), (3000, 3)));
}

#[test]
fn a_plugin_that_takes_the_place_of_another_keeps_its_own_name() {
    let scratch = Scratch::new();
    let plugin = |name| build_library(&scratch, &format!("{name}.so"), "plugins.c", &[&format!("-DNAME={name}")]);
    let allocator = heapprof_testkit::repository(&source("own.c")).display().to_string();
    for level in ["-O2", "-Os"] {
        let program = build("plugins.c", &["-DLIBRARY", level, &allocator]);
        let profile = program.profile(program.command(EXACT).args(["first", "other"].map(plugin)));
        assert_eq!((held_under(&profile, "first"), held_under(&profile, "other")), ((1000, 1), (1000, 1)), "{level}");
    }
}

#[test]
fn a_fork_child_is_followed_too() {
    let program = build("own.c", &[]);
    let (_, profiles) = program.run(program.command(EXACT).arg("fork"));
    assert_eq!(profiles.iter().map(|profile| held_under(profile, "leak_here").0).sum::<i64>(), 3000);
}

#[test]
fn the_setting_turns_redirection_off_and_a_fork_child_does_not_repeat_the_line() {
    let program = build("own.c", &[]);
    assert_eq!(program.expect_refusal(program.command("redirect:false").arg("fork"), "redirect:false").len(), 2);
}

#[test]
fn an_inlined_allocator_gets_no_summary() {
    let inlined = "-DKIND=__attribute__((always_inline))";
    let only_free = "-DFREE_KIND=__attribute__((always_inline))";
    for (flags, name) in [(&[inlined][..], "malloc"), (&[inlined, "-s"], "malloc"), (&[only_free], "free")] {
        let program = build("own.c", flags);
        program.expect_refusal(&mut program.command(""), &format!("{name} seems to have been inlined"));
    }
}

#[test]
fn an_empty_free_that_was_folded_with_another_function_gets_no_summary() {
    let program = build("own.c", &["-DFOLDED"]);
    program.expect_refusal(&mut program.command(""), "address of an unrelated function");
}

#[test]
fn code_is_not_changed_under_a_running_thread() {
    let program = build("own.c", &["-DEARLY_THREAD"]);
    program.expect_refusal(&mut program.command(""), "while other threads run");
}

#[test]
fn where_code_cannot_be_written_calls_from_libraries_are_still_recorded() {
    let program = build("own.c", &[]);
    let mut command = program.without_new_code(&library().display().to_string());
    let profiles = program.expect_refusal(&mut command, "cannot be changed (Operation not permitted)");
    assert!(total_under(&profiles[0], types::ALLOC_OBJECTS, "tidy") >= 2);
}

#[test]
fn a_sanitizer_is_left_alone() {
    let program = build("user.c", &["-fsanitize=address", "-static-libasan"]);
    program.expect_refusal(program.command("").env("ASAN_OPTIONS", "detect_leaks=0"), "sanitizer");
    for flag in ["-fsanitize=address", "-fsanitize=leak", "-fsanitize=thread"] {
        let program = build("user.c", &[flag]);
        let run = |command: &mut Command| command.env("LSAN_OPTIONS", "detect_leaks=0").run();
        // Some kernels lay out memory in a way that a sanitizer cannot bear.
        if run(&mut program.scratch.command(&program.path)).status.success() {
            run(&mut program.command("")).expect_success().expect_stdout("done").expect_stderr("sanitizer's allocator");
        } else {
            say_skipped(&format!("a program with {flag} does not run on this machine"));
        }
    }
}

#[test]
fn an_allocator_that_is_preloaded_first_is_followed() {
    let program = build("user.c", &[]);
    let own = build_library(&program.scratch, "libown.so", "own.c", &["-DLIBRARY"]);
    for first in [&own, "libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        if !has_packages_for(&[first]) {
            continue;
        }
        let preload = format!("{first} {}", library().display());
        program.expect_leaks(program.command(EXACT).env("LD_PRELOAD", &preload));
        program.expect_leaks(&mut program.without_new_code(&preload));
    }
}

#[test]
fn loading_the_library_with_dlopen_gives_no_summary() {
    let program = build("plugins.c", &[]);
    program.expect_refusal(program.scratch.command(&program.path).arg(library()), "loaded after libc");
}

#[test]
fn the_further_functions_of_a_shared_allocator_are_followed() {
    for flags in [
        &["-DJEMALLOC", "-ljemalloc"][..],
        &["-DJEMALLOC", "-ljemalloc", "-Wl,-z,now"],
        &["-DTCMALLOC", "-ltcmalloc_minimal"],
        &["-lmimalloc"],
    ] {
        if !has_packages_for(flags) {
            continue;
        }
        let program = build("extended.c", flags);
        program.expect_followed();
        program.expect_leaks(&mut program.without_new_code(&library().display().to_string()));
        program.expect_refusal(&mut program.command("redirect:false"), "redirect:false");
    }
}

#[test]
fn statically_linked_allocators_are_followed() {
    require!("libjemalloc-dev", "libgoogle-perftools-dev");
    build("extended.c", &["-DJEMALLOC", "-l:libjemalloc_pic.a", "-lm"]).expect_followed();
    build("extended.c", &["-DJEMALLOC", "-l:libjemalloc_pic.a", "-lm", "-s", "-rdynamic"]).expect_followed();
    build("extended.c", &["-DTCMALLOC", "-l:libtcmalloc_minimal.a", "-lstdc++", "-lm"]).expect_followed();
}

#[test]
fn a_stripped_executable_that_hides_some_of_its_allocator_gets_no_summary() {
    require!("libjemalloc-dev", "libgoogle-perftools-dev");
    for [family, archive] in [["-DJEMALLOC", "-l:libjemalloc_pic.a"], ["-DTCMALLOC", "-l:libtcmalloc_minimal.a"]] {
        let program = build("extended.c", &[family, archive, "-lstdc++", "-lm", "-s"]);
        program.expect_refusal(&mut program.command(""), "malloc but is stripped");
    }
}
