//! The counters of each stack, and the peak.
//!
//! Counters are striped by workspace, so that threads do not share cache lines. A block is taken off the same counters
//! that it was charged to, so none of them is ever negative.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

use heapprof_format::table::layout::{Field, Kind, MAX_BYTES, RecordId, heap};

use super::marks::Allowance;
use super::shared;
use crate::lock::Lock;
use crate::sampler::Weight;
use crate::thread::Guard;

pub const STRIPES: usize = 64;
const RECORD_WORDS: u32 = heap::WORDS as u32 + 1;

/// How far a stripe's share of the live bytes may drift before it is added to the total.
pub const LAG_BYTES: i64 = 64 << 10;

/// A record of heap counters, as its index among the table's cache lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterId(pub u32);

impl CounterId {
    pub const LIMIT: u32 = (MAX_BYTES / (RECORD_WORDS as u64 * 8)) as u32;

    /// The stack that these are counters of.
    pub fn stack(self) -> Option<RecordId> {
        Some(RecordId(self.words()?[heap::STACK].load(Relaxed) as u32))
    }

    #[inline(always)]
    fn words(self) -> Option<&'static [AtomicU64; heap::WORDS]> {
        shared::cache_line(self.0)?.last_chunk()
    }
}

struct Stripe {
    /// Live bytes that [`LIVE_BYTES`] does not have yet.
    unsettled: i64,
    allowance: Allowance,
}

impl Stripe {
    const EMPTY: Self = Self { unsettled: 0, allowance: Allowance::SPENT };
}

static LOCKS: [Lock<Stripe>; STRIPES] = [const { Lock::new(Stripe::EMPTY) }; STRIPES];

#[repr(align(128))]
struct Apart<T>(T);

static LIVE_BYTES: Apart<AtomicI64> = Apart(AtomicI64::new(0));
static PEAK_BYTES: Apart<AtomicI64> = Apart(AtomicI64::new(0));
static PEAK_EPOCH: Apart<AtomicU64> = Apart(AtomicU64::new(0));
static HAS_SEVERAL_STRIPES: AtomicBool = AtomicBool::new(false);

/// Adds zeroed counters for a stack.
#[inline(always)]
pub fn open(stack: RecordId, stripe: usize, guard: &Guard) -> Option<CounterId> {
    let mut words = [0; heap::WORDS];
    words[heap::STACK] = u64::from(stack.0) | (stripe as u64) << 32;
    if stripe != 0 && !HAS_SEVERAL_STRIPES.load(Relaxed) {
        HAS_SEVERAL_STRIPES.store(true, Relaxed);
    }
    let id = shared::append_aligned(Kind::Heap, words.into_iter(), RECORD_WORDS.into(), guard)?;
    Some(CounterId(id.0 / RECORD_WORDS))
}

/// Counts an allocation. Returns whether it reached one of the [`marks`](super::marks).
#[inline(always)]
pub fn charge(id: CounterId, weight: Weight, guard: &Guard) -> Option<bool> {
    let words = id.words()?;
    let mut stripe = stripe_of(words).lock(guard)?;
    keep_share_of_peak(words);
    add(&words[heap::ALLOC_OBJECTS], weight.objects);
    add(&words[heap::ALLOC_BYTES], weight.bytes);
    add(&words[heap::INUSE_OBJECTS], weight.objects);
    add(&words[heap::INUSE_BYTES], weight.bytes);

    stripe.unsettled += weight.bytes as i64;
    if stripe.unsettled > LAG_BYTES {
        note_total(settle(&mut stripe));
    } else if !HAS_SEVERAL_STRIPES.load(Relaxed) {
        note_total(LIVE_BYTES.0.load(Relaxed) + stripe.unsettled);
    }
    let Stripe { unsettled, allowance } = &mut *stripe;
    Some(allowance.spend(weight.bytes, || LIVE_BYTES.0.load(Relaxed) + *unsettled))
}

/// The live bytes, give or take [`LAG_BYTES`] for each stripe.
pub fn settled_live_bytes() -> i64 {
    LIVE_BYTES.0.load(Relaxed)
}

/// Counts a free.
#[inline(always)]
pub fn release(id: CounterId, weight: Weight, guard: &Guard) -> Option<()> {
    let words = id.words()?;
    let mut stripe = stripe_of(words).lock(guard)?;
    keep_share_of_peak(words);
    add(&words[heap::INUSE_BYTES], weight.bytes.wrapping_neg());
    add(&words[heap::INUSE_OBJECTS], weight.objects.wrapping_neg());

    stripe.unsettled -= weight.bytes as i64;
    if stripe.unsettled < -LAG_BYTES {
        settle(&mut stripe);
    }
    Some(())
}

/// Runs `job` while no counter changes.
pub fn hold_still<T>(guard: &Guard, job: impl FnOnce() -> T) -> Option<T> {
    let held: [_; STRIPES] = std::array::from_fn(|stripe| LOCKS[stripe].lock(guard));
    held.iter().all(Option::is_some).then(job)
}

/// A reader could change the stripe's number, and so spoil the figures, but any number leads to a lock.
#[inline(always)]
fn stripe_of(words: &[AtomicU64; heap::WORDS]) -> &'static Lock<Stripe> {
    &LOCKS[(words[heap::STACK].load(Relaxed) >> 32) as usize % STRIPES]
}

/// The stripe's lock makes this safe without an atomic instruction.
#[inline(always)]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

/// Before a stack's first change since the peak, notes what it held then.
#[inline(always)]
fn keep_share_of_peak(words: &[AtomicU64; heap::WORDS]) {
    let epoch = PEAK_EPOCH.0.load(Relaxed);
    if words[heap::PEAK_EPOCH].load(Relaxed) < epoch {
        words[heap::PEAK_BYTES].store(words[heap::INUSE_BYTES].load(Relaxed), Relaxed);
        words[heap::PEAK_EPOCH].store(epoch, Relaxed);
    }
}

/// Returns the new total.
fn settle(stripe: &mut Stripe) -> i64 {
    let change = std::mem::take(&mut stripe.unsettled);
    LIVE_BYTES.0.fetch_add(change, Relaxed) + change
}

#[inline(always)]
fn note_total(live_bytes: i64) {
    if live_bytes > PEAK_BYTES.0.load(Relaxed) {
        PEAK_BYTES.0.store(live_bytes, Relaxed);
        add(&PEAK_EPOCH.0, 1);
        shared::header(Field::PeakEpoch).store(PEAK_EPOCH.0.load(Relaxed), Relaxed);
    }
}

/// # Safety
/// This must be the only thread of a fork child, and hold no lock.
pub unsafe fn reset_in_child() {
    for lock in &LOCKS {
        // SAFETY: as the caller promises.
        *unsafe { lock.take_in_child(|| Stripe::EMPTY) }.0 = Stripe::EMPTY;
    }
    LIVE_BYTES.0.store(0, Relaxed);
    PEAK_BYTES.0.store(0, Relaxed);
    PEAK_EPOCH.0.store(0, Relaxed);
    HAS_SEVERAL_STRIPES.store(false, Relaxed);
}
