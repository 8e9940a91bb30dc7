//! Decides which frames are the user's own: by `--own-pattern`, or else by the guess that the summary makes too.

use heapprof_format::own_code::OwnCode;
use heapprof_format::{FunctionId, Line, LocationId, MappingId, Profile};
use regex::Regex;
use rustc_hash::FxHashMap;

pub struct OwnFrames {
    guess: OwnCode,
    pattern: Option<Regex>,
    /// The answers so far. They depend only on the function and the module, which many locations share.
    known: FxHashMap<(Option<FunctionId>, Option<MappingId>), bool>,
}

impl OwnFrames {
    pub fn new(profile: &Profile, pattern: Option<&Regex>) -> Self {
        Self { guess: OwnCode::of(profile), pattern: pattern.cloned(), known: FxHashMap::default() }
    }

    /// Whether a frame is own code. `line` is one of the location's lines, or `None` if it has none.
    pub fn has(&mut self, profile: &Profile, location: LocationId, line: Option<&Line>) -> bool {
        let key = (line.map(|line| line.function), profile[location].mapping);
        *self.known.entry(key).or_insert_with(|| match &self.pattern {
            Some(pattern) => matches_frame(pattern, &self.guess, profile, location, line),
            None => self.guess.has(profile, location, line),
        })
    }
}

fn matches_frame(
    pattern: &Regex,
    guess: &OwnCode,
    profile: &Profile,
    location: LocationId,
    line: Option<&Line>,
) -> bool {
    let matches = |text: &str| !text.is_empty() && pattern.is_match(text);
    let matches_module = profile.mapping_of(location).is_some_and(|it| matches(&it.path) || matches(it.file_name()));
    let Some(function) = line.map(|line| &profile[line.function]) else { return matches_module };
    // The project's folder or name also fits its executable, which holds the code of `std::vector` as well.
    matches_name(pattern, &function.name)
        || matches(&function.file)
        || matches_module && !guess.is_third_party(function)
}

/// A match that begins among template arguments does not count: `shop::` is not meant for `std::vector<shop::Order>`.
fn matches_name(pattern: &Regex, name: &str) -> bool {
    // In Rust's `<shop::Order as Clone>::clone`, the first bracket holds no arguments.
    let opening = usize::from(name.starts_with('<'));
    pattern.find_iter(name).any(|found| {
        let before = name.get(opening..found.start()).unwrap_or_default();
        before.matches('<').count() <= before.matches('>').count()
    })
}
