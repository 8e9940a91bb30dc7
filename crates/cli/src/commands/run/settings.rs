//! The PROFILE_CONF that a run's processes get, and what `run` itself must know of it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use heapprof_settings::conf::{self, FLAG_WORDS};

/// `key:value` items. Of those for one key, the last valid one counts; the library reports the others.
#[derive(Default)]
pub struct Settings(Vec<u8>);

impl Settings {
    /// Adds items as the user wrote them.
    pub fn extend(&mut self, items: &OsStr) {
        if !self.0.is_empty() && !items.is_empty() {
            // The space keeps a backslash at the end from escaping the comma.
            self.0.extend(if self.0.ends_with(b"\\") { b" ,".as_slice() } else { b"," });
        }
        self.0.extend(items.as_bytes());
    }

    pub fn set(&mut self, key: &str, value: impl AsRef<OsStr>) {
        self.extend(OsStr::new(&format!("{key}:")));
        self.0.extend(conf::escaped(value.as_ref().as_bytes()));
    }

    pub fn text(&self) -> &OsStr {
        OsStr::from_bytes(&self.0)
    }

    pub fn prefix(&self) -> Option<PathBuf> {
        self.get("prof_prefix", |value| (!value.is_empty()).then(|| OsString::from_vec(value).into()))
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.choice(key, &FLAG_WORDS)
    }

    pub fn is_leak_gate(&self) -> bool {
        self.flag("prof_leak_error") == Some(true)
    }

    pub fn checks_leaks(&self) -> bool {
        self.is_leak_gate() || self.flag("leak_check") == Some(true)
    }

    /// Whether to write a `.pb.gz`, and whether to write a `.heap`.
    pub fn formats(&self) -> (bool, bool) {
        let choices = [("pprof", (true, false)), ("heap", (false, true)), ("both", (true, true))];
        self.choice("format", &choices).unwrap_or((true, true))
    }

    pub fn top(&self) -> Option<usize> {
        self.get("top", |value| str::from_utf8(&value).ok()?.parse().ok())
    }

    fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Option<T> {
        self.get(key, |value| Some(choices.iter().find(|(word, _)| value.eq_ignore_ascii_case(word.as_bytes()))?.1))
    }

    fn get<T>(&self, key: &str, parse: impl Fn(Vec<u8>) -> Option<T>) -> Option<T> {
        let items = conf::items(&self.0).into_iter().rev();
        items.filter(|item| item.key == key.as_bytes()).find_map(|item| parse(item.value?))
    }
}
