//! The distinct values in some rows of a column, with the weight of each.
//!
//! Most columns of real tables repeat a few values. Their tally stands in for the rows in every
//! later pass of the sketch. If there are at most 256 values, each row also keeps its value's *code*,
//! from which its bin follows, so that the caller's data is read only once.

use super::sketch::Counter;
use super::weight_sums::WeightSums;
use crate::memory;
use crate::numeric::simd::vectorized;

/// The number of codes that fit a byte. A tally takes at least this many values.
const N_BYTE_CODES: usize = 1 << u8::BITS;
/// A tally of many rows takes one value for this many of them, so that little is lost if it fails,
const ROWS_PER_VALUE: usize = 64;
/// but no more than this, so that it stays in cache.
const MAX_VALUES: usize = 2048;
/// The hash table has at least this many slots for each value, since a collision costs a
/// mispredicted branch in every row of that value.
const MIN_SLOTS_PER_VALUE: usize = 8;
/// It starts with room for all the codes of a byte, and grows by this factor.
const SLOT_GROWTH: usize = 4;
const EMPTY_SLOT: u16 = u16::MAX;
/// 2^32 divided by the golden ratio, as in Fibonacci hashing.
const HASH_FACTOR: u32 = 0x9e37_79b9;
/// Hashes are made this many at a time.
const BATCH: usize = 256;

pub struct Tally {
    /// The bits of each distinct value. A value's code is its position here.
    distinct: Vec<u64>,
    weights: WeightSums,
    /// A hash table of codes, with linear probing. Its length is a power of two.
    slots: Vec<u16>,
    max_values: usize,
}

/// A hash whose lowest bits say at which slot the search for a value starts.
#[inline(always)]
fn hash(bits: u64) -> u32 {
    // Round numbers differ only in their upper bits, and a product mixes only towards those.
    let folded = (bits >> u32::BITS) as u32 ^ bits as u32;
    (folded ^ folded >> u16::BITS).wrapping_mul(HASH_FACTOR) >> u16::BITS
}

/// The code of a value, or else the empty slot that it would take.
#[inline(always)]
fn find(slots: &[u16], distinct: &[u64], bits: u64, hash: u32) -> Result<u16, usize> {
    let mut slot = hash as usize;
    loop {
        slot &= slots.len() - 1;
        let code = slots[slot];
        if *distinct.get(usize::from(code)).ok_or(slot)? == bits {
            return Ok(code);
        }
        std::hint::cold_path();
        slot += 1;
    }
}

/// Writes the codes of values until one is new, and returns how many it wrote.
#[inline(never)]
fn find_known(
    slots: &[u16],
    distinct: &[u64],
    values: &[f64],
    hashes: &[u32],
    codes: &mut [u16],
) -> usize {
    // This tells the compiler that a masked slot is in bounds.
    assert!(!slots.is_empty());
    for (at, ((value, &hash), code)) in values.iter().zip(hashes).zip(codes).enumerate() {
        let Ok(found) = find(slots, distinct, value.to_bits(), hash) else { return at };
        *code = found;
    }
    values.len()
}

impl Tally {
    /// An empty tally for this many rows.
    pub fn new(n_rows: usize) -> Self {
        Self {
            distinct: Vec::with_capacity(N_BYTE_CODES),
            weights: WeightSums::default(),
            slots: vec![EMPTY_SLOT; MIN_SLOTS_PER_VALUE * N_BYTE_CODES],
            max_values: (n_rows / ROWS_PER_VALUE).clamp(N_BYTE_CODES, MAX_VALUES),
        }
    }

    /// Counts values with their weights, and writes the low byte of each one's code. It stops at a
    /// value for which there is no room, and returns how many came before.
    pub fn add(&mut self, values: &[f64], weights: &[u64], bytes: &mut [u8]) -> usize {
        let mut hashes = [0; BATCH];
        let mut codes = [0; BATCH];
        let mut n_added = 0;
        vectorized!(for batch in values.chunks(BATCH) {
            hashes.iter_mut().zip(batch).for_each(|(out, value)| *out = hash(value.to_bits()));
            let n_coded = self.encode(batch, &hashes, &mut codes);
            let codes = &codes[..n_coded];
            self.weights.add(self.distinct.len(), codes, &weights[n_added..]);
            bytes[n_added..].iter_mut().zip(codes).for_each(|(byte, &code)| *byte = code as u8);
            n_added += n_coded;
            if n_coded < batch.len() {
                break;
            }
        });
        n_added
    }

    /// Writes the codes of values until there is no room for one, and returns how many it wrote.
    fn encode(&mut self, values: &[f64], hashes: &[u32], codes: &mut [u16]) -> usize {
        let mut at = 0;
        loop {
            at += find_known(
                &self.slots,
                &self.distinct,
                &values[at..],
                &hashes[at..],
                &mut codes[at..],
            );
            if at == values.len() || self.distinct.len() == self.max_values {
                return at;
            }
            self.insert(values[at].to_bits());
        }
    }

    /// Gives a new value the next code.
    fn insert(&mut self, bits: u64) {
        let mut first_unplaced = self.distinct.len();
        memory::push(&mut self.distinct, bits);
        if self.distinct.len() * MIN_SLOTS_PER_VALUE > self.slots.len() {
            self.slots = memory::filled(EMPTY_SLOT, SLOT_GROWTH * self.slots.len());
            first_unplaced = 0;
        }
        for (code, &bits) in self.distinct.iter().enumerate().skip(first_unplaced) {
            if let Err(slot) = find(&self.slots, &self.distinct, bits, hash(bits)) {
                self.slots[slot] = code as u16;
            }
        }
    }

    pub fn finish(self) -> ValueCounts {
        ValueCounts {
            values: memory::collect(self.distinct.into_iter().map(f64::from_bits)),
            weights: memory::collect(self.weights.totals()),
        }
    }
}

/// Values that stand for some rows, with the rows' weights in fixed point. Those of a [`Tally`] are
/// in the order of their codes.
pub struct ValueCounts {
    pub values: Vec<f64>,
    pub weights: Vec<u64>,
}

impl ValueCounts {
    pub fn add_to(&self, counter: &mut Counter) {
        counter.add(&self.values, &self.weights);
    }

    /// Whether the codes that the tally wrote tell these values apart.
    pub fn have_byte_codes(&self) -> bool {
        self.values.len() <= N_BYTE_CODES
    }

    /// Replaces each row's code by the bin of its value.
    pub fn codes_to_bins(&self, codes: &mut [u8], bin: impl Fn(f64) -> usize) {
        let mut bins = [0; N_BYTE_CODES];
        bins.iter_mut().zip(&self.values).for_each(|(out, &value)| *out = bin(value) as u8);
        // Eight bins are stored at once, because stores are slower than loads.
        let (chunks, tail) = codes.as_chunks_mut::<8>();
        for chunk in chunks {
            let lookup =
                |word: u64, &code: &u8| word << u8::BITS | u64::from(bins[usize::from(code)]);
            *chunk = chunk.iter().rev().fold(0, lookup).to_le_bytes();
        }
        tail.iter_mut().for_each(|code| *code = bins[usize::from(*code)]);
    }
}
