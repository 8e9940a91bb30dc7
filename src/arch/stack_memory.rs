//! How the unwind rules of any processor read a stack.

/// Reads words of a stack.
pub trait StackMemory {
    /// Returns `None` if the address cannot be read, which ends the walk.
    fn read(&mut self, address: usize) -> Option<usize>;

    /// This is called when the words that were read do not alone decide the walk, as in generated code, which may
    /// change.
    fn depends_on_more(&mut self) {}
}
