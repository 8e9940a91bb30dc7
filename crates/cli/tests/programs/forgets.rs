//! Forgets a vector and a box, through layers of the standard library that an optimised build inlines.

use std::hint::black_box;

#[inline(never)]
fn forgets() {
    std::mem::forget(black_box(Vec::<u8>::with_capacity(50_000)));
    std::mem::forget(black_box(Box::new([1_u8; 3000])));
}

fn main() {
    forgets();
}
