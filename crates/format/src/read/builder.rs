//! Building a profile while a file is read: equal locations are shared, and a small file cannot expand without limit.
//!
//! Errors here are causes alone. The reader adds the line or the byte.

use rustc_hash::FxHashMap;

use crate::{Function, Line, Location, LocationId, Profile, Sample, units};

/// The most memory that one file's profile may take.
const MAX_MEMORY: usize = 2 << 30;

#[derive(Default)]
pub(super) struct ProfileBuilder {
    pub profile: Profile,
    by_address: FxHashMap<u64, LocationId>,
    by_name: FxHashMap<String, LocationId>,
    /// An estimate of the bytes that the profile takes so far.
    memory: usize,
}

impl ProfileBuilder {
    /// Counts `bytes` more towards the profile's size, and fails once that passes the limit.
    pub fn charge_memory(&mut self, bytes: usize) -> Result<(), String> {
        self.memory = self.memory.saturating_add(bytes);
        if self.memory > MAX_MEMORY {
            return Err(format!("the profile would pass the limit of {} in memory", units::bytes(MAX_MEMORY as i64)));
        }
        Ok(())
    }

    pub fn at_address(&mut self, address: u64) -> Result<LocationId, String> {
        if let Some(&id) = self.by_address.get(&address) {
            return Ok(id);
        }
        self.charge_memory(2 * size_of::<Location>())?;
        let id = self.profile.add_location(Location { address, ..Location::default() });
        self.by_address.insert(address, id);
        Ok(id)
    }

    /// The locations of the return addresses in `text`, which are hexadecimal and separated by spaces.
    pub fn return_addresses(&mut self, text: &str) -> Result<Vec<LocationId>, String> {
        let mut stack = Vec::with_capacity(text.len() / "0x7f0000000000 ".len() + 1);
        for word in text.split_whitespace() {
            let not_an_address = || format!("`{}` is not an address", word.chars().take(40).collect::<String>());
            let address = super::text::hexadecimal(word).ok_or_else(not_an_address)?;
            // Zero and one stand in for a stack that could not be taken.
            if address > 1 {
                stack.push(self.at_address(address - 1)?);
            }
        }
        Ok(stack)
    }

    /// The location of a frame that is known by its name alone.
    pub fn named(&mut self, name: &str) -> Result<LocationId, String> {
        if let Some(&id) = self.by_name.get(name) {
            return Ok(id);
        }
        let id = self.profile.add_location(Location::default());
        self.add_line(id, name, "", 0)?;
        self.by_name.insert(name.into(), id);
        Ok(id)
    }

    /// Adds a function and a line to a location, as the caller of those that it already has.
    pub fn add_line(&mut self, location: LocationId, name: &str, file: &str, number: u32) -> Result<(), String> {
        self.charge_memory(4 * size_of::<Function>() + 3 * name.len() + file.len())?;
        let function = Function { name: name.into(), system_name: name.into(), file: file.into() };
        let function = self.profile.add_function(function);
        self.profile[location].lines.push(Line { function, number });
        Ok(())
    }

    pub fn add_sample(&mut self, stack: Vec<LocationId>, values: Vec<i64>) -> Result<(), String> {
        self.charge_memory(2 * size_of::<Sample>() + size_of_val(&stack[..]) + size_of_val(&values[..]))?;
        self.profile.samples.push(Sample { stack, values, ..Sample::default() });
        Ok(())
    }
}
