//! Forgets ten vectors in one function, and grows and drops many in another.

use std::hint::black_box;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[derive(Clone, Copy)]
#[repr(align(256))]
struct Aligned(#[expect(dead_code)] u8);

#[inline(never)]
fn forgets() {
    for _ in 0..10 {
        std::mem::forget(black_box(Vec::<u8>::with_capacity(5000)));
    }
}

/// Over-aligned elements go through `mallocx`, and zeroed ones through `calloc`.
#[inline(never)]
fn grows_and_drops() {
    for length in 1..=20 {
        let (mut plain, mut aligned) = (Vec::new(), Vec::new());
        for index in 0..length * 10 {
            black_box(&mut plain).push(index);
            black_box(&mut aligned).push(Aligned(1));
        }
        black_box(vec![0u8; length * 1000]);
    }
}

fn main() {
    forgets();
    grows_and_drops();
    println!("done");
}
