//! A table that is read in place. This is how a program writes its own profiles, in little more memory than it has.

use super::header::Header;
use super::heap_samples::HeapSamples;
use super::image::Image;
use super::snapshot::Snapshot;
use crate::Profile;

/// What a table held at one moment.
pub struct View<I> {
    pub header: Header,
    /// The absolute prefix of the program's profile files.
    pub prefix: Option<Vec<u8>>,
    /// The heap profile, without its samples.
    pub heap: Profile,
    pub heap_samples: HeapSamples<I>,
    /// The CPU profile, whole. Its samples are limited by the time that the program has run.
    pub cpu: Option<Profile>,
}

impl<I: Image> View<I> {
    /// Copies out what is still in the table.
    pub fn into_snapshot(self) -> Snapshot {
        let heap = Profile { samples: self.heap_samples.to_vec(), ..self.heap };
        Snapshot { header: self.header, prefix: self.prefix, heap, optional: Vec::from_iter(self.cpu) }
    }
}
