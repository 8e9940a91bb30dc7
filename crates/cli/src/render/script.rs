//! Prepares scripts and their data to stand inside a page or a picture.

use regex::Regex;
use serde_json::Value;

/// Joins JavaScript modules into one script, since a single file has nowhere to import from. Each module must come
/// after those that it imports, and no two may declare the same name.
pub fn bundle(modules: &[&str]) -> String {
    let links = Regex::new(r"(?m)^import [^;]*;\n|^export ").expect("a valid pattern");
    // The block keeps the modules' names apart from the browser's globals.
    format!("\"use strict\";\n{{\n{}}}\n", links.replace_all(&modules.join("\n"), ""))
}

/// Writes JSON that can be the content of a `script` element in HTML or XML, whatever the names in it are.
pub fn embedded_json(data: &Value) -> String {
    let mut text = data.to_string();
    for special in ['<', '>', '&', '\u{fffe}', '\u{ffff}'] {
        text = text.replace(special, &format!("\\u{:04x}", u32::from(special)));
    }
    text
}
