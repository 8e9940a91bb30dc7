//! The settings. The one table in `table.rs` gives the parser, the help and docs/settings.md.

mod dump_value;
mod foreign;
mod parse;
mod sources;
mod table;
mod value;

use heapprof_format::units::printable;
pub use sources::Surroundings;
use spin::Once;

use crate::sampler::Rate;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub is_enabled: bool,
    pub starts_active: bool,
    /// Nothing for `auto`.
    pub rate: Option<Rate>,
    pub prefix: Vec<u8>,
    pub naming: Naming,
    pub writes_final: bool,
    pub prints_summary: bool,
    /// The bytes allocated between dumps.
    pub interval: Option<u64>,
    pub dumps_at_peaks: bool,
    /// gperftools' growth of the live bytes between dumps.
    pub peak_step: Option<u64>,
    pub prints_stats: bool,
    /// The nanoseconds between dumps.
    pub period: Option<u64>,
    pub signal: Option<i32>,
    pub deepest_stack: usize,
    pub unwinder: Unwinder,
    pub format: Format,
    pub stacks_shown: usize,
    /// Nothing for stderr.
    pub log: Option<Vec<u8>>,
    pub follows_children: bool,
    pub children_print: bool,
    pub launcher_shows_stacks: bool,
    pub persists: bool,
    pub scope: Scope,
    pub checks_leaks: bool,
    pub fails_on_leak: bool,
    pub suppressions: Option<Vec<u8>>,
    pub adds_interpreter_frames: bool,
    pub samples_cpu: bool,
    pub cpu_hertz: usize,
    /// Where CPUPROFILE wants the samples.
    pub cpu_path: Option<Vec<u8>>,
    pub redirects: bool,
    /// The valid values that the sources gave, in order, under their keys.
    given: Vec<(&'static str, Vec<u8>)>,
}

impl Settings {
    /// Every key with its value as it was written, then the variables that no key stands for.
    pub fn in_force(&self) -> Vec<String> {
        let given =
            |wanted| self.given.iter().rfind(|&&(key, _)| key == wanted).map(|(_, text)| String::from_utf8_lossy(text));
        let keys = table::TABLE
            .iter()
            .map(|setting| format!("{}:{}", setting.key, given(setting.key).unwrap_or(setting.default.into())));
        let variables = [
            (foreign::INTERVAL, self.interval.filter(|_| given("lg_prof_interval").is_none())),
            (foreign::PEAK_STEP, self.peak_step),
        ];
        let variables = variables.into_iter().filter_map(|(name, bytes)| Some(format!("{name}={}", bytes?)));
        keys.chain(variables).map(|item| printable(&item).into_owned()).collect()
    }
}

/// How the files are named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Naming {
    #[default]
    Numbered,
    /// The prefix came from HEAPPROFILE.
    Gperftools,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unwinder {
    #[default]
    Cached,
    Libgcc,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    Heap,
    Pprof,
    #[default]
    Both,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    All,
    Explicit,
}

static IN_FORCE: Once<Settings> = Once::new();

/// Nothing before start-up has read them.
#[inline(always)]
pub fn get() -> Option<&'static Settings> {
    IN_FORCE.get()
}

/// Reads the settings and puts them in force. Also returns the lines to tell the user.
pub fn load(surroundings: &dyn Surroundings) -> (&'static Settings, Vec<String>) {
    let (settings, messages) = sources::read(surroundings);
    (IN_FORCE.call_once(|| settings), messages)
}

#[cfg(test)]
mod tests;
