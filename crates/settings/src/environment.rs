//! What the settings are read from. The caller implements it, so that this crate needs no I/O.

use std::ffi::CStr;

/// The process whose settings are being read.
pub trait Environment {
    /// The value of an environment variable.
    fn variable(&self, name: &str) -> Option<&[u8]>;

    /// The text of the `heapprof_conf` that the program exports.
    fn exported_conf(&self) -> Option<&[u8]>;

    /// Whether a loaded module defines this symbol. The lookup is slow, so ask only about a variable that is set.
    fn has_symbol(&self, name: &CStr) -> bool;

    /// Like [`Self::variable`], but an empty variable counts as unset.
    fn non_empty_variable(&self, name: &str) -> Option<&[u8]> {
        self.variable(name).filter(|text| !text.is_empty())
    }
}
