//! Where settings come from. Each source overrides those before it.

use std::ffi::CStr;

use heapprof_format::conf::Item;

use super::{Settings, foreign, parse, table};

/// What the sources need to know of the process.
pub trait Surroundings {
    fn variable(&self, name: &str) -> Option<&[u8]>;

    /// The text of the `heapprof_conf` that the program exports.
    fn exported_conf(&self) -> Option<&[u8]>;

    /// Whether a loaded module defines this symbol. It is slow, so ask only about a variable that is set.
    fn has_symbol(&self, name: &CStr) -> bool;

    /// A variable that is empty counts as unset.
    fn given(&self, name: &str) -> Option<&[u8]> {
        self.variable(name).filter(|text| !text.is_empty())
    }
}

/// Changes the settings, and returns the lines to tell the user.
type Source = fn(&mut Settings, &dyn Surroundings) -> Vec<String>;

const SOURCES: &[Source] = &[exported_conf, foreign::malloc_conf, foreign::heap_profile, cpu_variables, profile_conf];

pub fn read(surroundings: &dyn Surroundings) -> (Settings, Vec<String>) {
    let mut settings = table::defaults();
    let messages = SOURCES.iter().flat_map(|source| source(&mut settings, surroundings)).collect();
    if settings.checks_leaks || settings.fails_on_leak {
        parse::set(&mut settings, "leak_check", b"true");
        parse::set(&mut settings, "lg_prof_sample", b"0");
    }
    (settings, messages)
}

fn exported_conf(settings: &mut Settings, surroundings: &dyn Surroundings) -> Vec<String> {
    surroundings.exported_conf().map_or(Vec::new(), |text| parse::apply(settings, "heapprof_conf", text))
}

/// gperftools' variables, unless its profiler is there to read them.
fn cpu_variables(settings: &mut Settings, surroundings: &dyn Surroundings) -> Vec<String> {
    let [path, frequency] = ["CPUPROFILE", "CPUPROFILE_FREQUENCY"].map(|name| surroundings.given(name));
    if path.or(frequency).is_none() || surroundings.has_symbol(c"ProfilerStart") {
        return Vec::new();
    }
    if path.is_some() {
        parse::set(settings, "cpu", b"true");
    }
    settings.cpu_path = path.map(Vec::from);
    let item = frequency.map(|text| Item { key: b"cpu_hz".into(), value: Some(text.trim_ascii().into()) });
    let fault = item.and_then(|item| parse::apply_item(settings, &item).err());
    fault.map(|fault| format!("CPUPROFILE_FREQUENCY: {fault}")).into_iter().collect()
}

fn profile_conf(settings: &mut Settings, surroundings: &dyn Surroundings) -> Vec<String> {
    surroundings.given("PROFILE_CONF").map_or(Vec::new(), |text| parse::apply(settings, "PROFILE_CONF", text))
}
