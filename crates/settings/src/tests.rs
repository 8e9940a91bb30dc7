//! The parser against a plain model, and the table against the manual.

use proptest::prelude::*;

use super::*;
use crate::table::{TABLE, defaults};

fn parsed(text: &str) -> (Settings, Vec<String>) {
    let mut settings = defaults();
    let messages = parse::apply(&mut settings, "PROFILE_CONF", text.as_bytes());
    (Settings { given: Vec::new(), ..settings }, messages)
}

#[test]
fn every_default_is_a_valid_value() {
    for setting in TABLE {
        assert_eq!((setting.apply)(&mut defaults(), setting.default.as_bytes()), Ok(()), "{}", setting.key);
    }
}

/// `UPDATE_DOCS=1 cargo test -p heapprof-settings` rewrites the page.
#[test]
fn the_manual_has_the_table() {
    const HEADING: &str = "| Key | Default | Meaning |\n|---|---|---|\n";
    let rows: String = TABLE.iter().map(|s| format!("| `{}` | `{}` | {} |\n", s.key, s.default, s.meaning)).collect();
    let path = heapprof_testkit::repository("docs/settings.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let (before, rest) = page.split_once(HEADING).unwrap();
    let expected = format!("{before}{HEADING}{rows}\n{}", rest.split_once("\n\n").unwrap().1);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &expected).unwrap();
    }
    assert_eq!(std::fs::read_to_string(&path).unwrap(), expected);
}

#[test]
fn a_bad_item_names_itself_and_the_nearest_valid_one() {
    for (item, parts) in [
        ("prof_laek:true", ["\"prof_laek\"", "nearest is prof_leak"]),
        ("prefix:x", ["\"prefix\"", "nearest is prof_prefix"]),
        ("prof_leak:flase", ["\"flase\"", "nearest is prof_leak:false"]),
        ("format:proff", ["\"proff\"", "nearest is format:pprof"]),
        ("lg_prof_sample:524288", ["\"524288\"", "nearest is lg_prof_sample:19"]),
        ("lg_prof_sample:41", ["\"41\"", "nearest is lg_prof_sample:40"]),
        ("prof_bt_max:0", ["\"0\"", "nearest is prof_bt_max:1"]),
        ("prof_prefix:", ["prof_prefix", "a path"]),
        ("preset:server", ["\"server\"", "nearest is preset:service"]),
        ("disk_limit:1X", ["\"1X\"", "off or a size such as"]),
        ("disk_limit:-1G", ["\"-1G\"", "off or a size such as"]),
        ("disk_limit:99999999T", ["\"99999999T\"", "off or a size such as"]),
        ("children_min:1.5", ["\"1.5\"", "a size such as"]),
        ("children_min:1.2.3M", ["\"1.2.3M\"", "a size such as"]),
        ("persist", ["persist has no value", "persist:"]),
    ] {
        let (settings, messages) = parsed(&format!("{item},top:9"));
        assert!(messages.len() == 1 && parts.iter().all(|part| messages[0].contains(part)), "{messages:?}");
        assert_eq!(settings, Settings { stacks_shown: 9, ..defaults() });
    }
}

#[test]
fn sizes_and_paths_are_read_as_meant() {
    assert_eq!(parsed("lg_prof_sample:64M").0.rate, Some(Rate(26)));
    let limits =
        ["1.5G", ".5 KiB", "100", "0", "0M", "off"].map(|text| parsed(&format!("disk_limit:{text}")).0.disk_limit);
    assert_eq!(limits, [Some(3 << 29), Some(512), Some(100), None, None, None]);
    assert_eq!(parsed("lg_prof_sample:1").0.rate, Some(Rate::EXACT));
    assert_eq!(parsed(r"prof_prefix: a b\,c:d=\\,top:1").0.prefix, br"a b,c:d=\");
    assert_eq!(parsed("prof_prefix:out/").0.prefix, b"out/heapprof");
}

#[test]
fn other_keys_override_a_preset_in_any_order() {
    let with_preset = |text: &str| {
        let mut settings = defaults();
        parse::apply(&mut settings, "PROFILE_CONF", text.as_bytes());
        preset::apply(&mut settings);
        (settings.format, settings.disk_limit, settings.children_min, settings.children_print)
    };
    assert_eq!(with_preset("preset:service"), (Format::Pprof, Some(1 << 30), 4 << 20, false));
    for text in ["format:both,disk_limit:off,preset:service", "preset:service,format:both,disk_limit:off"] {
        assert_eq!(with_preset(text), (Format::Both, None, 4 << 20, false));
    }
    assert_eq!(with_preset("children_min:bad,preset:service").2, 4 << 20);
    assert_eq!(with_preset("preset:service,preset:none"), (Format::Both, None, 0, true));
}

#[test]
fn a_seed_is_any_64_bit_number_or_random() {
    assert_eq!(defaults().seed, None);
    assert_eq!(parsed("seed:0").0.seed, Some(0));
    assert_eq!(parsed("seed:18446744073709551615").0.seed, Some(u64::MAX));
    assert_eq!(parsed("seed:7,seed:Random"), (defaults(), vec![]));
    for bad in ["-1", "18446744073709551616", "1.5", ""] {
        let (settings, messages) = parsed(&format!("seed:7,seed:{bad}"));
        assert_eq!((settings.seed, messages.len()), (Some(7), 1), "{bad}");
    }
}

/// An item in one of its spellings, and what it does.
fn item() -> impl Strategy<Value = (String, usize, usize)> {
    let spelling = (" {0,2}", "[:=]", ",{1,2}", any::<bool>());
    (0..3usize, 2..40usize, spelling).prop_map(|(which, number, (space, separator, comma, shout))| {
        let flag = ["false", "true", "0", "1", "no", "yes", "off", "on"][number % 8];
        let (key, value) =
            [("top", number.to_string()), ("lg_prof_sample", number.to_string()), ("prof_leak", flag.into())][which]
                .clone();
        let text = format!("{space}{key}{space}{separator}{space}{value}{space}{comma}");
        (if shout { text.to_uppercase() } else { text }, which, number)
    })
}

proptest! {
    #![proptest_config(heapprof_testkit::seeded(300))]

    #[test]
    fn every_spelling_has_the_same_effect_and_the_last_wins(items in prop::collection::vec(item(), 0..8)) {
        let mut model = defaults();
        for &(_, which, number) in &items {
            match which {
                0 => model.stacks_shown = number,
                1 => model.rate = Some(Rate(number as u8)),
                _ => model.prints_summary = number % 2 == 1,
            }
        }
        prop_assert_eq!(parsed(&items.iter().map(|item| &*item.0).collect::<String>()), (model, vec![]));
    }

    #[test]
    fn junk_in_any_setting_spoils_no_other(key in 0..TABLE.len(), junk in "[^,\\\\]{0,12}|-?[0-9]{1,45}[kMs]?") {
        let (settings, messages) = parsed(&format!("{}:{junk},{junk}?,top:7", TABLE[key].key));
        prop_assert_eq!(settings.stacks_shown, 7);
        prop_assert!(messages.len() <= 2 && messages.iter().all(|line| !line.contains('\n')));
    }
}
