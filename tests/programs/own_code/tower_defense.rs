//! Leaks in a crate whose name begins like those of the `tower` family.

fn spawn_wave() {
    vec![1_u8; 50_000].leak();
}

fn main() {
    spawn_wave();
}
