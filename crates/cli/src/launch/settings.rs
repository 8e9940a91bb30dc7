//! The PROFILE_CONF that a run's processes get, and what `run` itself must know of it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// `key:value` items, of which the last for a key counts. The library reports those that are wrong.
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
        for &byte in value.as_ref().as_bytes() {
            self.0.extend(b",\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
        }
    }

    pub fn text(&self) -> &OsStr {
        OsStr::from_bytes(&self.0)
    }

    pub fn get(&self, key: &str) -> Option<OsString> {
        let value = |item: &Vec<u8>| {
            let (name, rest) = item.split_at(item.iter().position(|byte| b":=".contains(byte))?);
            name.trim_ascii().eq_ignore_ascii_case(key.as_bytes()).then(|| rest[1..].trim_ascii().to_vec())
        };
        self.items().iter().rev().find_map(value).filter(|value| !value.is_empty()).map(OsString::from_vec)
    }

    pub fn is(&self, key: &str, word: &str) -> bool {
        self.get(key).is_some_and(|value| value.eq_ignore_ascii_case(word))
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        let is_among = |words: [&str; 4]| words.into_iter().any(|word| self.is(key, word));
        is_among(["true", "1", "yes", "on"]).then_some(true).or(is_among(["false", "0", "no", "off"]).then_some(false))
    }

    pub fn top(&self) -> usize {
        self.get("top").and_then(|value| value.to_str()?.parse().ok()).unwrap_or(5)
    }

    fn items(&self) -> Vec<Vec<u8>> {
        let (mut items, mut item, mut bytes) = (Vec::new(), Vec::new(), self.0.iter().copied().peekable());
        while let Some(byte) = bytes.next() {
            match byte {
                b',' => items.push(std::mem::take(&mut item)),
                b'\\' => item.push(bytes.next_if(|next| b",\\".contains(next)).unwrap_or(byte)),
                _ => item.push(byte),
            }
        }
        items.push(item);
        items
    }
}
