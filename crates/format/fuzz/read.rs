//! Feeds arbitrary bytes to the readers. The files in the corpus decide which of them is reached.

#![no_main]

use heapprof_format::read::read;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for profile in read(bytes).map(|contents| contents.profiles).unwrap_or_default() {
        assert!(profile.default_column().is_some());
        for sample in &profile.samples {
            assert_eq!(sample.values.len(), profile.sample_types.len());
            // Reports index by these ids without checking.
            sample.stack.iter().for_each(|&id| _ = (profile.mapping_of(id), profile.outer_function(id)));
        }
    }
});
