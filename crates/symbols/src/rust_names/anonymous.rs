//! Finding out whose body an inlined `{async_fn#0}`, `{async_block#0}` or `{closure#0}` is.
//!
//! Each has a type, such as `shop::load::{async_fn_env#0}`, and DWARF spells that out in the names of the generic
//! functions that handle it. Where none is near, the function is named after its module and its first line.

use gimli::{DebuggingInformationEntry, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use super::module_path::ModulePath;
use crate::dwarf::{Lookup, Reader, SourceFrame};

/// The most address ranges of a function that are searched for its first line.
const RANGES_SEARCHED: usize = 16;

/// Names the anonymous functions of one module, and each inlined copy only once.
pub(crate) struct AnonymousFunctions<'a, 'data, 'files> {
    lookup: &'a Lookup<'data, 'files>,
    /// The names so far, by the unit's offset and the copy's entry in it.
    names: FxHashMap<(usize, Option<gimli::DwoId>, UnitOffset), Option<String>>,
}

/// A name such as `{closure#1}<u8>`, taken apart.
struct AnonymousName<'a> {
    kind: &'a str,
    number: &'a str,
    /// The generic arguments with their brackets, or nothing.
    arguments: &'a str,
}

impl<'a, 'data, 'files> AnonymousFunctions<'a, 'data, 'files> {
    pub fn new(lookup: &'a Lookup<'data, 'files>) -> Self {
        Self { lookup, names: FxHashMap::default() }
    }

    /// Renames the inlined anonymous functions among the `frames` at `address`, which are innermost first.
    pub fn name_all(&mut self, frames: &mut [SourceFrame], address: u64) {
        // A caller is renamed after its callee, which needs the arguments in the name that DWARF gave the caller.
        for depth in 1..frames.len() {
            if let Some(name) = self.name(&frames[depth - 1], &frames[depth], address) {
                frames[depth - 1].symbol = name;
            }
        }
    }

    fn name(&mut self, frame: &SourceFrame, caller: &SourceFrame, address: u64) -> Option<String> {
        let (name, module) = (AnonymousName::parse(&frame.symbol)?, ModulePath::of(&frame.file)?);
        let (lookup, unit) = (self.lookup, self.lookup.unit_at(address)?);
        let find = || {
            let handlers = if AnonymousName::parse(&caller.symbol).is_some_and(|caller| caller.is_async()) {
                conversions_at_await(lookup, unit, frame, caller).unwrap_or_default()
            } else if caller.file != frame.file {
                vec![caller.symbol.clone()]
            } else {
                // A function may call a closure of its own while it is generic over another with the same number.
                Vec::new()
            };
            name.real_name(&handlers, &module).or_else(|| {
                let line = first_line(lookup, unit, frame)?;
                Some(module.qualify(&format!("{{{} on line {line}}}", name.kind)))
            })
        };
        let key = (unit.header.debug_info_offset()?.0, unit.dwo_id, frame.entry?);
        self.names.entry(key).or_insert_with(find).clone()
    }
}

impl<'a> AnonymousName<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (inside, arguments) = name.strip_prefix('{')?.split_once('}')?;
        let (kind, number) = inside.split_once('#')?;
        Some(Self { kind, number, arguments })
    }

    fn is_async(&self) -> bool {
        self.kind.starts_with("async")
    }

    /// The function's name as its symbol would have it, if exactly one type in the names of `handlers` can be its own.
    fn real_name(&self, handlers: &[String], module: &ModulePath) -> Option<String> {
        let own_type = format!("::{{{}_env#{}}}{}", self.kind, self.number, self.arguments);
        let mut scopes = Vec::new();
        for handler in handlers {
            for (at, _) in handler.match_indices(&own_type) {
                let has_other_arguments = handler[at + own_type.len()..].starts_with('<');
                let scope = handler[..at].rsplit(['<', ' ', '(', '[', '&']).next().unwrap_or_default();
                if !has_other_arguments && module.may_hold(scope) && !scopes.contains(&scope) {
                    scopes.push(scope);
                }
            }
        }
        let [scope] = scopes[..] else { return None };
        let is_anonymous = |part: &str| AnonymousName::parse(part).is_some_and(|name| name.kind != "impl");
        let parts = scope.split("::").map(|part| if is_anonymous(part) { "{{closure}}" } else { part });
        Some(parts.chain(["{{closure}}"]).collect::<Vec<_>>().join("::"))
    }
}

/// The names of the other functions that `caller` calls at the same line and column as `frame`. An `.await` calls
/// `into_future<Type>` there, before it polls.
fn conversions_at_await(
    lookup: &Lookup,
    unit: UnitRef<Reader>,
    frame: &SourceFrame,
    caller: &SourceFrame,
) -> Option<Vec<String>> {
    let call_site = |entry: &DebuggingInformationEntry<Reader>| {
        let number = |name| entry.attr(name)?.udata_value();
        Some([number(gimli::DW_AT_call_file)?, number(gimli::DW_AT_call_line)?, number(gimli::DW_AT_call_column)?])
    };
    let await_site = call_site(&unit.entry(frame.entry?).ok()?)?;
    let mut entries = unit.entries_at_offset(caller.entry?).ok()?;
    let caller_depth = entries.next_dfs().ok()??.depth();
    let mut names = Vec::new();
    while let Some(entry) = entries.next_dfs().ok()?.filter(|entry| entry.depth() > caller_depth) {
        if call_site(entry) == Some(await_site) {
            let called = frames_at_range_starts(lookup, unit, entry.offset()).next();
            names.extend(called.map(|called| called.symbol).filter(|name| name.starts_with("into_future<")));
        }
    }
    Some(names)
}

/// These entries have no `DW_AT_decl_line`, so this is the lowest line at which a piece of the function's code starts.
fn first_line(lookup: &Lookup, unit: UnitRef<Reader>, frame: &SourceFrame) -> Option<u32> {
    let starts = frames_at_range_starts(lookup, unit, frame.entry?);
    starts.filter(|start| start.file == frame.file && start.line != 0).map(|start| start.line).min()
}

/// Yields an inlined function's frame at the start of each of its address ranges.
fn frames_at_range_starts(
    lookup: &Lookup,
    unit: UnitRef<Reader>,
    entry: UnitOffset,
) -> impl Iterator<Item = SourceFrame> {
    let mut ranges = unit.entry(entry).and_then(|entry| unit.die_ranges(&entry)).ok();
    let starts = std::iter::from_fn(move || Some(ranges.as_mut()?.next().ok()??.begin));
    let own_frame = move |address| lookup.frames_at(address)?.into_iter().find(|frame| frame.entry == Some(entry));
    starts.take(RANGES_SEARCHED).filter_map(own_frame)
}
