//! Packs a gradient, a hessian and a count into one word, so that one addition sums all three.

use super::{Histogram, HistogramPool, kernel};
use crate::binning::FeatureGroup;
use crate::numeric::simd::vectorized;
use crate::tree::stats::add_sums;

/// Sums are flushed when a bound on them would overflow a field. The quick bound for a batch is its
/// number of rows times the largest row. One outlier makes that far too high, which would cause
/// needless flushes. So it serves only if a word holds this many such batches, and otherwise the
/// rows' magnitudes are added up.
const WORST_CASE_BATCHES: i64 = 4;

/// The widths of the fields of a packed word. The count has the lowest bits, the hessian the next,
/// and the gradient, which alone has a sign, the rest.
#[derive(Clone, Copy)]
pub struct Packing {
    /// 0 if rows are not counted.
    pub count_bits: u32,
    pub hessian_bits: u32,
}

impl Packing {
    #[inline(always)]
    pub fn gradient_shift(self) -> u32 {
        self.count_bits + self.hessian_bits
    }

    /// The word of one row.
    #[inline(always)]
    pub fn pack(self, gradient: i64, hessian: i64) -> i64 {
        let count = i64::from(self.count_bits > 0);
        (gradient << self.gradient_shift()) | (hessian << self.count_bits) | count
    }

    /// The gradient, the hessian and the count.
    #[inline(always)]
    pub fn unpack(self, word: i64) -> [i64; 3] {
        let mask = |n_bits: u32| (1 << n_bits) - 1;
        let gradient = word >> self.gradient_shift();
        let hessian = (word >> self.count_bits) & mask(self.hessian_bits);
        let count = word & mask(self.count_bits);
        [gradient, hessian, count]
    }

    /// Whether a gradient, a hessian and a count of these magnitudes fit their fields.
    pub fn holds(self, [gradient, hessian, count]: [i64; 3]) -> bool {
        gradient >> (63 - self.gradient_shift()) == 0
            && hessian >> self.hessian_bits == 0
            && count >> self.count_bits == 0
    }
}

/// Builds a histogram from packed words whose total would overflow.
///
/// Rows are summed in packed form, and those sums are flushed into a histogram with a plane for
/// each field before any field can overflow.
pub struct PackedAccumulator<'a> {
    group: &'a FeatureGroup,
    words: &'a [i64],
    packing: Packing,
    /// At least the magnitude of each field in any one row.
    largest: [i64; 3],
    /// The sums since the last flush.
    packed: Histogram,
    /// At least the magnitude of each field in any bin of `packed`.
    bound: [i64; 3],
    /// The sums up to the last flush. Its contents are arbitrary until `has_flushed`.
    unpacked: Histogram,
    n_planes: usize,
    has_flushed: bool,
}

impl<'a> PackedAccumulator<'a> {
    pub fn new(
        pool: &HistogramPool,
        group: &'a FeatureGroup,
        words: &'a [i64],
        packing: Packing,
        largest: [i64; 3],
        n_planes: usize,
    ) -> Self {
        let unpacked = pool.take(n_planes);
        let packed = pool.take_zeroed(group, 1);
        let bound = [0; 3];
        Self {
            group,
            words,
            packing,
            largest,
            packed,
            bound,
            unpacked,
            n_planes,
            has_flushed: false,
        }
    }

    pub fn add_rows(&mut self, rows: &[u32]) {
        let bound = self.bound_of(rows);
        if rows.len() > 1 && !self.packing.holds(bound) {
            let (first_half, second_half) = rows.split_at(rows.len().div_ceil(2));
            self.add_rows(first_half);
            self.add_rows(second_half);
            return;
        }
        if !self.packing.holds([0, 1, 2].map(|field| self.bound[field] + bound[field])) {
            self.flush();
            self.packed.clear(self.group, 1);
            self.bound = [0; 3];
        }
        add_sums(&mut self.bound, &bound);
        kernel::add_rows(self.packed.plane_mut(0), self.group, rows, Some(self.words));
    }

    /// The histogram of all the rows, with a plane for each field.
    pub fn finish(mut self, pool: &HistogramPool) -> Histogram {
        self.flush();
        pool.release(self.packed);
        self.unpacked
    }

    /// At least the magnitude of each field in the sum of any of these rows.
    fn bound_of(&self, rows: &[u32]) -> [i64; 3] {
        let worst_case = self.largest.map(|largest| largest * rows.len() as i64);
        if self.packing.holds(worst_case.map(|bound| WORST_CASE_BATCHES * bound)) {
            return worst_case;
        }
        let mut bound = [0; 3];
        for &row in rows {
            let fields = self.packing.unpack(self.words[row as usize]);
            add_sums(&mut bound, &fields.map(i64::abs));
        }
        bound
    }

    /// Adds the packed sums to the unpacked ones.
    fn flush(&mut self) {
        let packing = self.packing;
        // The first flush masks out what the planes held, which saves a pass to clear them.
        let keep_mask: i64 = if self.has_flushed { !0 } else { 0 };
        vectorized!(for (block, &n_bins) in self.group.block_bins.iter().enumerate() {
            let words = self.packed.block(block).plane(0)[..n_bins].as_flattened();
            for plane in 0..self.n_planes {
                let sums = self.unpacked.plane_mut(plane)[block].0.as_flattened_mut();
                match plane {
                    0 => add_field::<0>(sums, keep_mask, words, packing),
                    1 => add_field::<1>(sums, keep_mask, words, packing),
                    _ => add_field::<2>(sums, keep_mask, words, packing),
                }
            }
        });
        self.has_flushed = true;
    }
}

/// Adds one field of each word to a sum. The field is a constant so that the loop is vectorised.
#[inline(always)]
fn add_field<const FIELD: usize>(
    sums: &mut [i64],
    keep_mask: i64,
    words: &[i64],
    packing: Packing,
) {
    for (sum, &word) in sums.iter_mut().zip(words) {
        *sum = (*sum & keep_mask) + packing.unpack(word)[FIELD];
    }
}
