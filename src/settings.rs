//! The settings in force in this process. The `heapprof-settings` crate defines and parses them.

pub use heapprof_settings::{Environment, Format, Naming, Scope, Settings, Unwinder};
use spin::Once;

static IN_FORCE: Once<Settings> = Once::new();

/// Returns `None` until start-up has read the settings.
#[inline(always)]
pub fn get() -> Option<&'static Settings> {
    IN_FORCE.get()
}

/// Reads the settings and puts them in force. Also returns the lines to tell the user.
pub fn load(environment: &dyn Environment) -> (&'static Settings, Vec<String>) {
    let (settings, messages) = heapprof_settings::read(environment);
    (IN_FORCE.call_once(|| settings), messages)
}
