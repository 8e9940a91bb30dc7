//! Presets: names for groups of settings that belong together.

use crate::{Settings, parse};

/// The value of the `preset` setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preset {
    #[default]
    None,
    /// For a long-running server that forks.
    Service,
}

impl Preset {
    fn items(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::None => &[],
            Self::Service => &[
                ("format", "pprof"),
                ("disk_limit", "1G"),
                ("children_min", "4M"),
                ("children_summary", "false"),
                ("children_exact", "false"),
            ],
        }
    }
}

/// Gives the preset's value to each of its keys that has no other. This comes after all the sources, so that the order
/// of the items does not matter.
pub fn apply(settings: &mut Settings) {
    for (key, value) in settings.preset.items() {
        if settings.given_value(key).is_none() {
            parse::set(settings, key, value.as_bytes());
        }
    }
}
