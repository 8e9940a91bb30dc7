//! How `--own` and `--own-pattern` cut stacks, and how they combine with the other options.

use heapprof_testkit::Scratch;

use crate::{top, write};

const STACKS: &str = "\
_start;main;shop::add;std::vector<shop::Order>::push_back;operator new 50
_start;main;shop::add;util::copy;strdup 30
clone;start_thread;std::thread::run;malloc 20
";

fn with_stacks() -> Scratch {
    let scratch = Scratch::new();
    write(&scratch, "shop.folded", STACKS);
    scratch
}

#[test]
fn each_stack_is_charged_to_its_own_frame_or_else_to_its_innermost() {
    let table = top(&with_stacks(), &["shop.folded", "--own"]);
    assert_eq!(table.names()[..3], ["shop::add", "util::copy", "malloc"]);
    assert_eq!((table.total(), table.flat_and_cum("shop::add"), table.flat("malloc")), (100, (50, 80), 20));
}

#[test]
fn a_pattern_replaces_the_guess_and_is_not_tried_on_template_arguments() {
    let table = top(&with_stacks(), &["shop.folded", "--own-pattern", "shop::"]);
    assert_eq!((table.total(), table.flat("shop::add")), (100, 80));
}

#[test]
fn filters_see_the_frames_that_are_cut_and_a_hidden_frame_passes_its_share_on() {
    let scratch = with_stacks();
    assert_eq!(top(&scratch, &["shop.folded", "--own", "--focus", "push_back"]).flat("shop::add"), 50);
    assert_eq!(top(&scratch, &["shop.folded", "--own", "--hide", "util::"]).flat("shop::add"), 80);
}
