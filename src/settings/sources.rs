//! Where settings come from. Each source overrides those before it.

use std::ffi::CStr;

use super::{Settings, parse, table};

/// What the sources need to know of the process.
pub trait Surroundings {
    fn variable(&self, name: &str) -> Option<&[u8]>;

    /// The text of the `heapprof_conf` that the program exports.
    fn exported_conf(&self) -> Option<&[u8]>;

    /// Whether a loaded module defines this symbol. It is slow, so ask only about a variable that is set.
    #[allow(dead_code)]
    fn has_symbol(&self, name: &CStr) -> bool;

    /// A variable that is empty counts as unset.
    fn given(&self, name: &str) -> Option<&[u8]> {
        self.variable(name).filter(|text| !text.is_empty())
    }
}

/// Changes the settings, and returns the lines to tell the user.
type Source = fn(&mut Settings, &dyn Surroundings) -> Vec<String>;

const SOURCES: &[Source] = &[exported_conf, profile_conf];

pub fn read(surroundings: &dyn Surroundings) -> (Settings, Vec<String>) {
    let mut settings = table::defaults();
    let messages = SOURCES.iter().flat_map(|source| source(&mut settings, surroundings)).collect();
    (settings, messages)
}

fn exported_conf(settings: &mut Settings, surroundings: &dyn Surroundings) -> Vec<String> {
    surroundings.exported_conf().map_or(Vec::new(), |text| parse::apply(settings, "heapprof_conf", text))
}

fn profile_conf(settings: &mut Settings, surroundings: &dyn Surroundings) -> Vec<String> {
    surroundings.given("PROFILE_CONF").map_or(Vec::new(), |text| parse::apply(settings, "PROFILE_CONF", text))
}
