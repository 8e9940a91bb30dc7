//! The formats in which profiles are written.

/// The value of the `format` setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    Heap,
    Pprof,
    #[default]
    Both,
}
