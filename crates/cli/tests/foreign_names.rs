//! Names that other profilers and interpreters write in their own ways.

use heapprof_testkit::{Run, Scratch, require};

/// The folded stack of one sample of `perf script`, whose only line has this symbol.
fn folded(symbol: &str, file: &str) -> String {
    let scratch = Scratch::new();
    let text = format!("app 4101 50.100000: 1000 cpu-clock: \n\t  401100 {symbol}+0x10 ({file})\n\n");
    std::fs::write(scratch.join("sample.perf"), text).unwrap();
    let stacks = scratch.heapprof(&["flame", "sample.perf", "-o", "-"]).run().expect_success().stdout;
    stacks.strip_suffix(" 1\n").unwrap().to_owned()
}

#[test]
fn rust_that_perf_half_demangled_is_demangled() {
    let symbol = "shop::Cart$LT$T$GT$::add::_$u7b$$u7b$closure$u7d$$u7d$::h0123456789abcdef";
    assert_eq!(folded(symbol, "/opt/app"), "shop::Cart<T>::add::{{closure}}");
}

#[test]
fn javas_inlined_methods_are_frames_of_their_own() {
    let stack = folded("Lshop/Cart;::add->Lshop/Item;::price", "/tmp/perf-4101.map");
    let frames: Vec<_> = stack.split(';').collect();
    assert!(frames.len() == 2 && frames[0].ends_with("::add") && frames[1].ends_with("::price"), "{stack}");
}

#[test]
fn the_arrows_of_other_languages_split_nothing() {
    for symbol in [
        "Ptr<A>::operator->",
        "Ptr::operator->*",
        "Ptr::operator->() const",
        "f<decltype(p->x)>",
        "<fn() -> A as B>::c",
        "Step<&Cursor::operator-->::run",
        "string->list",
        "RegExp:<!--.*-->.+",
    ] {
        assert_eq!(folded(symbol, "/opt/app"), symbol);
    }
}

#[test]
fn rubys_internal_paths_show_as_their_files() {
    require!("ruby");
    let scratch = Scratch::new();
    std::fs::write(scratch.join("hoard.rb"), "1.then { $kept = 'x' * 50_000_000 }\n").unwrap();
    let summary = scratch.profiled("ruby", "").args(["-e", "require './hoard'"]).run().expect_success().stderr;
    let table = scratch.heapprof(&["top", ".", "--lines", "-n", "100"]).run().expect_success().stdout;
    for text in [summary, table] {
        assert!(text.contains(" kernel_require.rb:") && !text.contains(".rb>"), "{text}");
        assert!(text.contains(" <internal:kernel>:"), "{text}");
    }
}
