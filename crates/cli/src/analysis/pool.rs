//! The stacks of all the dumps of one report, gathered in one profile so that each file's symbols are read once.

use anyhow::Result;
use heapprof_format::{FunctionIndex, Line, Location, LocationId, Mapping, MappingId, Profile, Sample, SampleType};
use rustc_hash::FxHashMap;

use super::{Options, Stacks};
use crate::profiles::source::{Dump, Source};
use crate::profiles::symbolize::{Detail, Sighting, Symbolizer};

/// Values with the index of their stack in the pool. A stack may come more than once.
pub type PoolValues = Vec<(usize, i64)>;

pub struct Pool<'a> {
    options: &'a Options,
    symbolizer: Symbolizer,
    profile: Profile,
    /// One for each mapping.
    sightings: Vec<Sighting>,
    mappings: FxHashMap<Mapping, MappingId>,
    functions: FunctionIndex,
    locations: FxHashMap<(u64, Option<MappingId>, Vec<Line>), LocationId>,
    stacks: FxHashMap<Vec<LocationId>, usize>,
}

impl<'a> Pool<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        Ok(Self {
            options,
            symbolizer: Symbolizer::searching(&options.places)?,
            profile: Profile::default(),
            sightings: Vec::new(),
            mappings: FxHashMap::default(),
            functions: FunctionIndex::default(),
            locations: FxHashMap::default(),
            stacks: FxHashMap::default(),
        })
    }

    /// Takes in the stacks that have a value under any of `types`, and returns the values under each.
    pub fn add(&mut self, dump: &Dump, profile: &Profile, types: &[SampleType]) -> Vec<PoolValues> {
        if let Source::Process(pid) = dump.source {
            self.symbolizer.look_in_process(pid);
        }
        self.profile.kind = profile.kind;
        self.profile.sample_types.clone_from(&profile.sample_types);
        let sighted = profile.mappings.iter().zip(Sighting::of_mappings(profile));
        let mappings: Vec<_> = sighted.map(|(mapping, sighting)| self.mapping(mapping, sighting)).collect();
        let columns: Vec<_> = types.iter().map(|sample_type| profile.column(&sample_type.name)).collect();

        let mut known = vec![None; profile.locations.len()];
        let mut all = vec![PoolValues::new(); types.len()];
        for sample in &profile.samples {
            let values = columns.iter().map(|column| column.map_or(0, |column| sample.values[column]));
            if values.clone().all(|value| value == 0) {
                continue;
            }
            let pooled =
                |&id: &LocationId| *known[id.index()].get_or_insert_with(|| self.location(profile, id, &mappings));
            let stack = sample.stack.iter().map(pooled).collect();
            let next = self.stacks.len();
            let stack = *self.stacks.entry(stack).or_insert(next);
            all.iter_mut()
                .zip(values)
                .filter(|(_, value)| *value != 0)
                .for_each(|(all, value)| all.push((stack, value)));
        }
        all
    }

    pub fn into_stacks(mut self) -> Stacks {
        self.profile.samples.resize(self.stacks.len(), Sample::default());
        for (stack, index) in self.stacks {
            self.profile.samples[index].stack = stack;
        }
        self.symbolizer.map_given_executable(&mut self.profile);
        self.sightings.resize(self.profile.mappings.len(), Sighting { is_executable: true, time: None });
        self.symbolizer.symbolize_in_place(&mut self.profile, Detail::Lines, &self.sightings);
        Stacks::new(self.profile, self.options)
    }

    fn mapping(&mut self, mapping: &Mapping, sighting: Sighting) -> MappingId {
        let id = *self.mappings.entry(mapping.clone()).or_insert_with(|| {
            self.sightings.push(sighting);
            self.profile.add_mapping(mapping.clone())
        });
        // A file must be older than the earliest dump that saw it.
        let time = &mut self.sightings[id.index()].time;
        *time = [*time, sighting.time].into_iter().flatten().min();
        id
    }

    fn location(&mut self, from: &Profile, id: LocationId, mappings: &[MappingId]) -> LocationId {
        let Location { address, mapping, lines } = &from[id];
        let pooled = |line: &Line| Line {
            function: self.functions.intern(&mut self.profile, from[line.function].clone()),
            ..*line
        };
        let key = (*address, mapping.map(|mapping| mappings[mapping.index()]), lines.iter().map(pooled).collect());
        *self.locations.entry(key).or_insert_with_key(|(address, mapping, lines)| {
            self.profile.add_location(Location { address: *address, mapping: *mapping, lines: lines.clone() })
        })
    }
}
