//! The forgiving `key:value,key:value` syntax.

use heapprof_format::units::printable;

use super::Settings;
use super::table::{self, Setting, TABLE};
use super::value::{self, Expected};

/// One `key:value`, without the spaces around either.
pub struct Item {
    pub key: Vec<u8>,
    /// Nothing if there was no `:` or `=`.
    pub value: Option<Vec<u8>>,
}

/// Splits at commas. A backslash escapes a comma or a backslash, so that any path can be given.
pub fn items(text: &[u8]) -> Vec<Item> {
    let mut pieces = vec![Vec::new()];
    let mut bytes = text.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        let escaped = bytes.next_if(|next| byte == b'\\' && b",\\".contains(next));
        match pieces.last_mut() {
            Some(piece) if byte != b',' => piece.push(escaped.unwrap_or(byte)),
            _ => pieces.push(Vec::new()),
        }
    }
    let item = |piece: &[u8]| {
        let mut halves = piece.splitn(2, |byte| b":=".contains(byte)).map(<[u8]>::trim_ascii);
        Item { key: halves.next().unwrap_or_default().to_ascii_lowercase(), value: halves.next().map(Vec::from) }
    };
    pieces.iter().map(|piece| piece.trim_ascii()).filter(|piece| !piece.is_empty()).map(item).collect()
}

/// Applies every valid item of `text`. Returns a line for each other one, and the help if that was asked for.
pub fn apply(settings: &mut Settings, source: &str, text: &[u8]) -> Vec<String> {
    let mut messages = Vec::new();
    for item in items(text) {
        if item.key == b"help" {
            messages.extend(table::help());
        } else if let Err(fault) = apply_item(settings, &item) {
            messages.push(format!("{source}: {fault}"));
        }
    }
    messages
}

/// On failure, says what is wrong.
pub fn apply_item(settings: &mut Settings, item: &Item) -> Result<(), String> {
    let shown = |text: &[u8]| printable(&String::from_utf8_lossy(text)).into_owned();
    let Some(Setting { key, default, apply, .. }) = TABLE.iter().find(|setting| setting.key.as_bytes() == item.key)
    else {
        let nearest = value::nearest(&item.key, TABLE.iter().map(|setting| setting.key)).unwrap_or_default();
        return Err(format!("unknown key \"{}\" is ignored; the nearest is {nearest}", shown(&item.key)));
    };
    let Some(text) = &item.value else {
        return Err(format!("{key} has no value and is ignored; write it as in {key}:{default}"));
    };
    apply(settings, text).map_err(|Expected { kind, nearest }| {
        let nearest = nearest.map(|nearest| format!("; the nearest is {key}:{nearest}")).unwrap_or_default();
        format!("bad value \"{}\" for {key} is ignored: it takes {kind}{nearest}", shown(text))
    })
}
