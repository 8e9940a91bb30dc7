//! Applies `key:value` items to the settings, and says what is wrong with a bad one.

use crate::conf::{Item, items};
use heapprof_format::units::printable;

use crate::table::{self, Setting, TABLE};
use crate::value::{self, Expected};
use crate::{Settings, unsupported};

/// Applies every valid item of `text`. Returns a line for each other one, and the help if that was asked for.
pub fn apply(settings: &mut Settings, source: &str, text: &[u8]) -> Vec<String> {
    let mut messages = Vec::new();
    for item in items(text) {
        if item.key == b"help" {
            messages.extend(table::help());
        } else if let Err(complaint) = apply_item(settings, &item) {
            messages.push(format!("{source}: {complaint}"));
        }
    }
    messages
}

/// Sets a key to a value that is known to be valid. Unlike assigning the field, this shows among the settings in force.
pub fn set(settings: &mut Settings, key: &str, value: &[u8]) {
    _ = apply_item(settings, &Item { key: key.into(), value: Some(value.into()) });
}

/// Applies one item. If it is bad, the settings stay as they were, and the error is the line to tell the user.
pub fn apply_item(settings: &mut Settings, item: &Item) -> Result<(), String> {
    if let Some(complaint) = unsupported::complaint(&item.key) {
        return Err(complaint);
    }
    let shown = |text: &[u8]| printable(&String::from_utf8_lossy(text)).into_owned();
    let Some(Setting { key, default, apply, .. }) = TABLE.iter().find(|setting| setting.key.as_bytes() == item.key)
    else {
        let nearest = value::nearest(&item.key, TABLE.iter().map(|setting| setting.key)).unwrap_or_default();
        return Err(format!("unknown key \"{}\" is ignored; the nearest is {nearest}", shown(&item.key)));
    };
    let Some(text) = &item.value else {
        return Err(format!("{key} has no value and is ignored; write it as in {key}:{default}"));
    };
    if let Err(Expected { kind, nearest }) = apply(settings, text) {
        let nearest = nearest.map(|nearest| format!("; the nearest is {key}:{nearest}")).unwrap_or_default();
        return Err(format!("bad value \"{}\" for {key} is ignored: it takes {kind}{nearest}", shown(text)));
    }
    settings.given.push((key, text.clone()));
    Ok(())
}
