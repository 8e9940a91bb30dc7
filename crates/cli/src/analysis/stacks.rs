//! Stacks as reports show them: inlined frames spelled out, filters applied, and no trace of where a library lay.

use std::hash::Hash;
use std::ops::Index;

use heapprof_format::summary::is_interpreter;
use heapprof_format::{LocationId, Profile, base_name};
use heapprof_symbols::demangle;
use regex::Regex;
use rustc_hash::FxHashMap;

use super::{Options, add};

/// Stands in for the frames of a sample that has none.
const NO_STACK: &str = "[no stack]";

/// An index into the strings of a [`Stacks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(pub u32);

/// One frame: a place in a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    /// What tables and pictures call it: the function, and with `--lines` its place too.
    pub label: Name,
    /// `module+0xoffset` if it has no name.
    pub function: Name,
    pub is_named: bool,
    /// Empty when unknown.
    pub file: Name,
    /// Zero when unknown.
    pub line: u32,
    /// `app.c:12`, or without a line `module+0xoffset`. Empty if there is nothing to add to the function.
    pub place: Name,
    /// Empty for an interpreter's frame.
    pub module: Name,
    /// A line of a script.
    pub is_scripted: bool,
    /// The code of the interpreter itself.
    pub is_interpreter: bool,
}

pub struct Stacks {
    names: Vec<String>,
    sites: Vec<Site>,
    /// Innermost first, and never empty.
    stacks: Vec<Vec<SiteId>>,
    /// What became of each stack of the pool. Those that a filter removed have no id.
    of_pool: Vec<Option<StackId>>,
    has_filters: bool,
}

/// Numbers things in the order in which they first come.
struct Interner<T>(FxHashMap<T, u32>);

impl<T: Hash + Eq> Interner<T> {
    fn new() -> Self {
        Self(FxHashMap::default())
    }

    fn intern(&mut self, item: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(item).or_insert(next)
    }

    fn into_items(self) -> Vec<T> {
        let mut numbered: Vec<_> = self.0.into_iter().collect();
        numbered.sort_unstable_by_key(|&(_, number)| number);
        numbered.into_iter().map(|(item, _)| item).collect()
    }
}

struct SiteMaker {
    names: Interner<String>,
    sites: Interner<Site>,
    by_line: bool,
}

impl SiteMaker {
    fn site(&mut self, function: Option<&str>, file: &str, line: u32, module: &str, offset: &str) -> SiteId {
        let place = match function {
            None => String::new(),
            Some(_) if line == 0 || file.is_empty() => offset.into(),
            Some(_) => format!("{}:{line}", base_name(file)),
        };
        let (is_named, function) = (function.is_some(), function.unwrap_or(offset));
        let label = if self.by_line && line != 0 && !place.is_empty() {
            format!("{function} {place}")
        } else {
            function.into()
        };
        let (is_scripted, is_interpreter) = (line != 0 && module.is_empty(), is_interpreter(module));
        let [label, function, file, place, module] =
            [label, function.into(), file.into(), place, module.into()].map(|text| Name(self.names.intern(text)));
        SiteId(self.sites.intern(Site {
            label,
            function,
            is_named,
            file,
            line,
            place,
            module,
            is_scripted,
            is_interpreter,
        }))
    }

    fn sites_at(&mut self, profile: &Profile, id: LocationId) -> Vec<SiteId> {
        let mapping = profile.mapping_of(id);
        let module = mapping.map_or("", |mapping| mapping.file_name());
        if profile[id].lines.is_empty() {
            return vec![self.site(None, "", 0, module, &profile.place_of(id))];
        }
        let offset = mapping.map(|_| profile.place_of(id)).unwrap_or_default();
        let site = |line: &heapprof_format::Line| {
            let function = &profile[line.function];
            // Other tools may leave symbols as the linker has them.
            let demangled =
                ["_Z", "_R"].iter().any(|start| function.name.starts_with(start)).then(|| demangle(&function.name));
            self.site(Some(demangled.as_ref().unwrap_or(&function.name)), &function.file, line.number, module, &offset)
        };
        profile[id].lines.iter().map(site).collect()
    }
}

impl Stacks {
    /// `profile` has one sample for each stack of the pool.
    pub(super) fn new(mut profile: Profile, options: &Options) -> Self {
        let mut maker = SiteMaker { names: Interner::new(), sites: Interner::new(), by_line: options.lines };
        let sites_at: Vec<_> =
            (0..profile.locations.len() as u32).map(|id| maker.sites_at(&profile, LocationId(id))).collect();
        let no_stack = maker.site(Some(NO_STACK), "", 0, "", "");
        let (names, sites) = (maker.names.into_items(), maker.sites.into_items());

        let matches = |filter: &Option<Regex>| {
            let is_match = |filter: &Regex, site: &Site| {
                // Without the slash, `--hide parse` would also take all that lies in parser.c.
                let file = filter.as_str().contains('/').then_some(site.file);
                [site.function, site.label].iter().chain(&file).any(|name| filter.is_match(&names[name.0 as usize]))
            };
            filter.as_ref().map(|filter| sites.iter().map(|site| is_match(filter, site)).collect::<Vec<_>>())
        };
        let [focused, ignored, hidden] = [&options.focus, &options.ignore, &options.hide].map(matches);
        let mut stacks = Interner::new();
        let of_pool = profile.samples.drain(..).map(|sample| {
            let mut stack: Vec<_> = sample.stack.iter().flat_map(|id| &sites_at[id.index()]).copied().collect();
            if stack.is_empty() {
                stack.push(no_stack);
            }
            let has_any = |matching: &Vec<bool>| stack.iter().any(|site| matching[site.0 as usize]);
            let is_kept = focused.as_ref().is_none_or(has_any) && !ignored.as_ref().is_some_and(has_any);
            // Otherwise all that a script allocates would be charged to one offset in a stripped library.
            if !options.all_frames && stack.iter().any(|site| sites[site.0 as usize].is_scripted) {
                stack.retain(|site| sites[site.0 as usize].is_named || !sites[site.0 as usize].is_interpreter);
            }
            if let Some(hidden) = &hidden {
                let innermost = stack[0];
                stack.retain(|site| !hidden[site.0 as usize]);
                // With nobody left to take its share, the innermost frame keeps it.
                stack.extend(stack.is_empty().then_some(innermost));
            }
            stack.shrink_to_fit();
            is_kept.then(|| StackId(stacks.intern(stack)))
        });
        let of_pool = of_pool.collect();
        Self { names, sites, stacks: stacks.into_items(), of_pool, has_filters: focused.is_some() || ignored.is_some() }
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// In the order of their ids.
    pub fn all(&self) -> impl Iterator<Item = &[SiteId]> {
        self.stacks.iter().map(Vec::as_slice)
    }

    pub fn is_filtered(&self) -> bool {
        self.has_filters
    }

    pub fn is_filtered_to_nothing(&self) -> bool {
        self.stacks.is_empty() && !self.of_pool.is_empty()
    }

    /// Values of the pool's stacks as values of these.
    pub fn kept(&self, values: &[(usize, i64)]) -> impl Iterator<Item = (StackId, i64)> {
        values.iter().filter_map(|&(stack, value)| Some((self.of_pool[stack]?, value)))
    }

    pub fn sum_by_stack(&self, values: &[(usize, i64)]) -> Vec<i64> {
        let mut sums = vec![0; self.stacks.len()];
        self.kept(values).for_each(|(stack, value)| add(&mut sums[stack.0 as usize], value));
        sums
    }

    /// `load_config at app.c:12`, as in the leak summary.
    pub fn describe(&self, site: SiteId) -> String {
        let Site { function, place, line, .. } = self[site];
        match (&self[function], &self[place]) {
            (function, "") => function.into(),
            (function, place) => format!("{function} {} {place}", if line == 0 { "in" } else { "at" }),
        }
    }

    /// A stack in one line: its innermost frame, and if that has no source line, the nearest frame that says more.
    pub fn summarise(&self, stack: StackId) -> String {
        let (innermost, callers) = (self[stack][0], &self[stack][1..]);
        let find = |is_wanted: &dyn Fn(&Site) -> bool| callers.iter().copied().find(|&site| is_wanted(&self[site]));
        let interpreted = find(&|site| site.is_scripted);
        let named = || find(&|site| site.is_named).filter(|_| !self[innermost].is_named);
        match interpreted.or_else(named).filter(|_| self[innermost].line == 0) {
            Some(caller) => format!("{} under {}", &self[self[innermost].function], self.describe(caller)),
            None => self.describe(innermost),
        }
    }

    /// For each name that is a label, a site that has it.
    pub fn site_of_each_label(&self) -> Vec<Option<Site>> {
        let mut sites = vec![None; self.names.len()];
        self.sites.iter().for_each(|site| sites[site.label.0 as usize] = Some(*site));
        sites
    }
}

impl Index<Name> for Stacks {
    type Output = str;
    fn index(&self, name: Name) -> &str {
        &self.names[name.0 as usize]
    }
}

impl Index<SiteId> for Stacks {
    type Output = Site;
    fn index(&self, id: SiteId) -> &Site {
        &self.sites[id.0 as usize]
    }
}

impl Index<StackId> for Stacks {
    type Output = [SiteId];
    fn index(&self, id: StackId) -> &[SiteId] {
        &self.stacks[id.0 as usize]
    }
}
