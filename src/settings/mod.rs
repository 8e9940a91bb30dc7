//! The settings. The one table in `table.rs` gives the parser, the help and docs/settings.md.

mod parse;
mod sources;
mod table;
mod value;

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
    pub writes_final: bool,
    pub prints_summary: bool,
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
