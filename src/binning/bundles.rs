//! Bundles: inputs whose bins share one byte, so that one update of a histogram serves them all.
//!
//! The byte is a *code* for one of the combinations of bins that occur in the rows. Inputs fit
//! together if they have few values, if they follow from each other, or if they are seldom set in the
//! same row. The last is LightGBM's exclusive feature bundling, but here no conflict is allowed. So
//! bundles change the time that a fit takes and never its model.

use crate::memory;
use crate::parallel;

/// The most inputs in a bundle. The bins that a code stands for then fill one word.
pub const MAX_BUNDLE_INPUTS: usize = 8;
/// A node repays its bundles only if it has more rows than they have codes. So there are at most
/// as many codes as a small node has rows, which is taken to be all rows over this.
const ROWS_PER_CODE: usize = 64;
/// With fewer codes, too few inputs fit together.
const MIN_CODES: usize = 16;
const MAX_CODES: usize = 256;
/// Most inputs that do not fit a bundle show it within this many rows for each code.
const TRIAL_ROWS_PER_CODE: usize = 8;

/// Inputs that share a byte.
#[derive(Clone)]
pub struct Bundle {
    /// The inputs' lanes in their feature group.
    pub lanes: Vec<usize>,
    /// For each code, the bin of each of those inputs.
    pub bins_of_code: Vec<[u8; MAX_BUNDLE_INPUTS]>,
}

/// A bundle with the code of every row. A bundle of one input has none, since its bins serve.
pub struct CodedBundle {
    pub bundle: Bundle,
    pub codes: Option<Vec<u8>>,
}

/// One input's bin in every row.
#[derive(Clone, Copy)]
pub struct LaneBins<'a> {
    pub bins: &'a [u8],
    pub n_bins: usize,
}

/// Puts each of the inputs into one bundle. The bundles are in the order of their first lanes.
///
/// Each bundle starts from the first input that is left, and takes every later one that still fits.
/// That packs well, since a group's inputs with the most bins come first.
pub fn find_bundles(inputs: &[LaneBins]) -> Vec<CodedBundle> {
    let max_codes = (inputs[0].bins.len() / ROWS_PER_CODE).min(MAX_CODES);
    let may_share = |lane: usize| max_codes >= MIN_CODES && inputs[lane].n_bins < max_codes;
    let mut is_taken = vec![false; inputs.len()];
    let mut bundles = Vec::new();
    for first in 0..inputs.len() {
        if is_taken[first] {
            continue;
        }
        let mut coded = CodedBundle::of_one(first, inputs[first].n_bins);
        for lane in (first + 1..inputs.len()).filter(|&lane| may_share(first) && may_share(lane)) {
            if !is_taken[lane] && coded.bundle.lanes.len() < MAX_BUNDLE_INPUTS {
                is_taken[lane] = coded.try_add(inputs, lane, max_codes);
            }
        }
        bundles.push(coded);
    }
    bundles
}

impl CodedBundle {
    fn of_one(lane: usize, n_bins: usize) -> Self {
        let bins_of_code = (0..n_bins as u64).map(u64::to_le_bytes).collect();
        Self { bundle: Bundle { lanes: vec![lane], bins_of_code }, codes: None }
    }

    /// The byte of each row.
    pub fn bytes<'a>(&'a self, inputs: &[LaneBins<'a>]) -> &'a [u8] {
        self.codes.as_deref().unwrap_or(inputs[self.bundle.lanes[0]].bins)
    }

    /// Adds an input, unless the bundle would then need more than `max_codes` codes.
    fn try_add(&mut self, inputs: &[LaneBins], lane: usize, max_codes: usize) -> bool {
        let LaneBins { bins, n_bins } = inputs[lane];
        let codes = self.bytes(inputs);
        let n_pairs = self.bundle.bins_of_code.len() * n_bins;
        let pair_of = |(&code, &bin): (&u8, &u8)| usize::from(code) * n_bins + usize::from(bin);

        // Rows from all over the table, since it may be sorted.
        let step = bins.len() / (TRIAL_ROWS_PER_CODE * max_codes);
        let trial_pairs = codes.iter().zip(bins).step_by(step).map(pair_of);
        if n_pairs > max_codes && has_more_distinct(trial_pairs, n_pairs, max_codes) {
            return false;
        }
        let by_block = parallel::map_row_blocks(bins.len(), (), |rows, ()| {
            let mut occurs = vec![false; n_pairs];
            let pairs = codes[rows.clone()].iter().zip(&bins[rows]).map(pair_of);
            pairs.for_each(|pair| occurs[pair] = true);
            occurs
        });
        let occurs = |&pair: &usize| by_block.iter().any(|occurs| occurs[pair]);
        let pairs: Vec<usize> = (0..n_pairs).filter(occurs).take(max_codes + 1).collect();
        if pairs.len() > max_codes {
            return false;
        }

        let mut code_of_pair = vec![0; n_pairs];
        pairs.iter().enumerate().for_each(|(code, &pair)| code_of_pair[pair] = code as u8);
        let mut new_codes = memory::zeroed(bins.len());
        parallel::map_row_blocks(bins.len(), &mut new_codes[..], |rows, new_codes| {
            let pairs = codes[rows.clone()].iter().zip(&bins[rows]).map(pair_of);
            new_codes.iter_mut().zip(pairs).for_each(|(code, pair)| *code = code_of_pair[pair]);
        });
        let Bundle { lanes, bins_of_code } = &mut self.bundle;
        let bins_of_pair = |&pair: &usize| {
            let mut bins = bins_of_code[pair / n_bins];
            bins[lanes.len()] = (pair % n_bins) as u8;
            bins
        };
        *bins_of_code = pairs.iter().map(bins_of_pair).collect();
        lanes.push(lane);
        self.codes = Some(new_codes);
        true
    }
}

/// Whether more than `limit` different numbers occur, all of which are below `end`.
fn has_more_distinct(mut numbers: impl Iterator<Item = usize>, end: usize, limit: usize) -> bool {
    let mut is_seen = vec![false; end];
    let mut n_distinct = 0;
    numbers.any(|number| {
        n_distinct += usize::from(!std::mem::replace(&mut is_seen[number], true));
        n_distinct > limit
    })
}
