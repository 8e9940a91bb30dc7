//! Reads the name of an inlined async function from its source, where the program has kept only its line.

use std::fs;
use std::sync::LazyLock;

use heapprof_format::{Function, Profile};
use regex::Regex;
use rustc_hash::FxHashSet;

const UNNAMED: &str = "{async_fn on line ";

/// No source that a person wrote is larger, and the path comes from a profile.
const MAX_SOURCE_BYTES: u64 = 4 << 20;

static SIGNATURE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*(?:pub(?:\(.*?\))?\s+)?(?:const\s+)?(async\s+)?(?:unsafe\s+)?fn\s+(\w+)").expect("a valid pattern")
});

/// Turns `shop::{async_fn on line 6}` into `shop::load::{async_fn on line 6}`, if the source is no newer than the program.
pub fn name_from_sources(profile: &mut Profile) {
    let mut unnamed = FxHashSet::default();
    for location in &profile.locations {
        let functions = location.lines.iter().map(|line| line.function);
        unnamed.extend(
            functions.filter(|&id| profile[id].name.contains(UNNAMED)).filter_map(|id| Some((id, location.mapping?))),
        );
    }
    for (id, mapping) in unnamed {
        if let Some(name) = full_name(&profile[id], &profile[mapping].path) {
            profile[id].name = name;
        }
    }
}

fn full_name(Function { name, file, .. }: &Function, program: &str) -> Option<String> {
    let (module, line) = name.split_once(UNNAMED)?;
    let source = fs::metadata(file).ok().filter(|source| source.is_file() && source.len() <= MAX_SOURCE_BYTES)?;
    if source.modified().ok()? > fs::metadata(program).ok()?.modified().ok()? {
        return None;
    }
    let text = fs::read(file).ok()?;
    let own = async_function_at(&String::from_utf8_lossy(&text), line.strip_suffix('}')?.parse().ok()?)?;
    // A profile that `dump` wrote has been through here already.
    (!module.ends_with(&format!("::{own}::"))).then(|| format!("{module}{own}::{UNNAMED}{line}"))
}

/// The async function whose signature ends on this line, which is where its code begins.
fn async_function_at(source: &str, line: usize) -> Option<String> {
    let up_to_line = Vec::from_iter(source.lines().take(line));
    let (first_of_code, before) = up_to_line.split_last().filter(|_| up_to_line.len() == line)?;
    // A brace on an earlier line would open or close some body, so the signature cannot begin above it.
    let without_braces = before.iter().rev().take_while(|text| !text.contains(['{', '}']));
    let signature = [first_of_code].into_iter().chain(without_braces).find_map(|text| SIGNATURE.captures(text))?;
    signature.get(1).map(|_| signature[2].to_owned())
}

#[cfg(test)]
mod tests {
    use super::async_function_at;

    #[test]
    fn only_the_signature_of_an_async_function_gives_a_name() {
        let source = "pub(crate) async fn load(\r\n    id: u8,\r\n) -> u8 {\r\n    id\r\n}\r\nfn plain() {\r\n}\r\nasync fn save() {}\r\n";
        let names = [3, 4, 6, 8, 9].map(|line| async_function_at(source, line));
        assert_eq!(names.each_ref().map(Option::as_deref), [Some("load"), None, None, Some("save"), None]);
    }
}
