//! The passes over the rows that find the cuts of inputs of numbers.

use super::bin_mapper::distinct_values;
use super::binned_matrix::write_columns;
use super::reader::TileShape;
use super::sketch::{CellCounts, Counter, QuantileSketch};
use super::tally::{Tally, ValueCounts};
use super::{BinMapper, InputReader, cuts};
use crate::data::Weights;
use crate::memory;
use crate::numeric::math::order_key;
use crate::parallel::{self, AllReduce, row_chunks};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

/// Sketches take memory, so only this many inputs are sketched at a time.
const SKETCH_BATCH: usize = 256;

/// Gives cuts to each input of numbers that has none, from passes over all of its rows. The passes
/// leave the bins of dense inputs nearly done, so it adds those to the reader's `training_bins`.
/// `limits` has the most bins of each input.
pub fn learn_cuts(reader: &mut InputReader, limits: &[usize], mappers: &mut [BinMapper]) {
    let mut by_limit: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    for (input, mapper) in mappers.iter_mut().enumerate() {
        if matches!(mapper, BinMapper::Exact(_)) {
            by_limit.entry(limits[input]).or_default().push((input, mapper));
        }
    }
    for (max_bins, wanted) in by_limit {
        learn_cuts_of(reader, max_bins, wanted);
    }
}

fn learn_cuts_of(
    reader: &mut InputReader,
    max_bins: usize,
    mut wanted: Vec<(usize, &mut BinMapper)>,
) {
    let weights = &reader.sample.weights;
    if has_few_rows(weights, max_bins) {
        parallel::map(wanted, |(input, mapper)| {
            *mapper = BinMapper::Cuts(cuts_between_values(&reader.read_all(input)));
        });
        return;
    }

    let row_weights = RowWeights::new(weights);
    for batch in wanted.chunks_mut(SKETCH_BATCH) {
        let mut searches =
            parallel::map(batch, |(input, mapper)| CutSearch::new(reader, *input, mapper));
        find_cuts(reader, &row_weights, max_bins, &mut searches);
        searches.retain(|search| !search.is_sparse);
        write_bins(reader, &mut searches);
        reader
            .training_bins
            .extend(searches.into_iter().map(|search| (search.input, search.bytes)));
    }
}

/// The cuts that [`learn_cuts`] would find, for an input whose value in each row is at hand.
pub fn cuts_of_values(values: &[f64], weights: &Weights, max_bins: usize) -> Vec<f64> {
    if has_few_rows(weights, max_bins) {
        return cuts_between_values(values);
    }
    let row_weights = RowWeights::new(weights);
    let mut sketch = QuantileSketch::default();
    loop {
        parallel::check_interrupt();
        let mut counter = Counter::new(&sketch);
        for rows in row_chunks(0..values.len(), TileShape::LONG.n_rows) {
            counter.add(&values[rows.clone()], row_weights.of(rows));
        }
        let counts = merge_across_workers(weights.allreduce, vec![counter.finish()]);
        if let Some(ranges) = sketch.finish_pass(&counts[0], max_bins, weights.unit) {
            return cuts::choose(&ranges, max_bins);
        }
    }
}

/// With so few rows each value gets a bin, and sorting finds them faster than a sketch.
fn has_few_rows(weights: &Weights, max_bins: usize) -> bool {
    weights.n_local_rows() <= max_bins && weights.allreduce.is_single_worker()
}

/// Cuts that give each distinct value a bin.
fn cuts_between_values<'a>(values: impl IntoIterator<Item = &'a f64>) -> Vec<f64> {
    let mut keys: Vec<u64> = values.into_iter().copied().map(order_key).collect();
    keys.sort_unstable();
    cuts::between_all(distinct_values(keys).iter().map(|&value| (value, value)))
}

/// An input whose cuts are being sought.
struct CutSearch<'a> {
    input: usize,
    mapper: &'a mut BinMapper,
    sketch: QuantileSketch,
    /// What this pass has counted so far.
    counts: Mutex<CellCounts>,
    is_sparse: bool,
    /// For each block of rows of a dense input, its tally if it has few enough values.
    tallies: Vec<Option<ValueCounts>>,
    /// Each row's code in the tally of its block as far as it has one, and in the end its bin.
    bytes: Vec<u8>,
}

impl<'a> CutSearch<'a> {
    fn new(reader: &InputReader, input: usize, mapper: &'a mut BinMapper) -> Self {
        let is_sparse = reader.is_sparse(input);
        let n_rows = if is_sparse { 0 } else { reader.sample.n_local_rows() };
        Self {
            input,
            mapper,
            sketch: QuantileSketch::default(),
            counts: Mutex::default(),
            is_sparse,
            tallies: row_chunks(0..n_rows, reader.block_len()).map(|_| None).collect(),
            bytes: memory::zeroed(n_rows),
        }
    }

    /// Whether every row's code says which value it has.
    fn has_codes(&self) -> bool {
        let has_codes =
            |tally: &Option<_>| tally.as_ref().is_some_and(ValueCounts::have_byte_codes);
        !self.is_sparse && self.tallies.iter().all(has_codes)
    }

    /// The cuts, if the tallies show that every value gets a bin of its own.
    fn cuts_of_few_values(&self, max_bins: usize) -> Option<Vec<f64>> {
        let values = self.tallies.iter().flatten().flat_map(|tally| &tally.values);
        let cuts = self.has_codes().then(|| cuts_between_values(values));
        cuts.filter(|cuts| cuts.len() < max_bins)
    }
}

/// Makes passes until each search has its cuts.
fn find_cuts(
    reader: &InputReader,
    row_weights: &RowWeights,
    max_bins: usize,
    searches: &mut [CutSearch],
) {
    let Weights { allreduce, unit, .. } = reader.sample.weights;
    let mut unfinished: Vec<&mut CutSearch> = searches.iter_mut().collect();
    let mut is_first_pass = true;
    while !unfinished.is_empty() {
        let (sparse, mut dense): (Vec<_>, Vec<_>) =
            unfinished.iter_mut().map(|search| &mut **search).partition(|search| search.is_sparse);
        parallel::map(sparse, |search| count_nonzeros(reader, row_weights, search));
        if is_first_pass {
            tally_or_count(reader, row_weights, &mut dense);
        } else {
            count_again(reader, row_weights, &dense);
        }
        let take_counts = |search: &mut &mut CutSearch| {
            std::mem::take(&mut search.counts).into_inner().expect("no task has failed")
        };
        let counts =
            merge_across_workers(allreduce, unfinished.iter_mut().map(take_counts).collect());
        let has_all_tallies = is_first_pass && allreduce.is_single_worker();
        parallel::map(unfinished.iter_mut().zip(counts), |(search, counts)| {
            let of_few_values = has_all_tallies.then(|| search.cuts_of_few_values(max_bins));
            let found = of_few_values.flatten().or_else(|| {
                Some(cuts::choose(&search.sketch.finish_pass(&counts, max_bins, unit)?, max_bins))
            });
            if let Some(cuts) = found {
                *search.mapper = BinMapper::Cuts(cuts);
                search.sketch = QuantileSketch::default();
            }
        });
        unfinished.retain(|search| !matches!(search.mapper, BinMapper::Cuts(_)));
        is_first_pass = false;
    }
}

/// Any pass over a sparse input.
fn count_nonzeros(reader: &InputReader, row_weights: &RowWeights, search: &CutSearch) {
    let (rows, values) = reader.nonzeros(search.input).expect("the input is sparse");
    let weight = |&row: &u32| reader.sample.weights.fixed_point(row as usize);
    let weights = memory::collect(rows.iter().map(weight));
    let mut counter = Counter::new(&search.sketch);
    counter.add(&values, &weights);
    if rows.len() < reader.sample.n_local_rows() {
        counter.add(&[0.0], &[row_weights.total - weights.iter().sum::<u64>()]);
    }
    hand_in(counter, &search.counts);
}

/// The first pass over dense inputs.
fn tally_or_count(reader: &InputReader, row_weights: &RowWeights, searches: &mut [&mut CutSearch]) {
    let inputs = searches.iter_mut().map(|search| {
        let CutSearch { input, sketch, counts, tallies, bytes, .. } = &mut **search;
        let (sketch, counts) = (&*sketch, &*counts);
        let blocks = tallies.iter_mut().zip(bytes.chunks_mut(reader.block_len()));
        let start = move |(finished_tally, codes)| FirstPass {
            tally: None,
            counter: Counter::new(sketch),
            codes,
            finished_tally,
            counts,
        };
        (*input, blocks.map(start))
    });
    reader.in_blocks(TileShape::SHORT, inputs, |block, mut jobs| {
        jobs.iter_mut().for_each(|(_, pass)| pass.tally = Some(Tally::new(block.len())));
        reader.for_each_tile(TileShape::SHORT, block, &mut jobs, |pass, rows, values| {
            pass.add(values, row_weights.of(rows));
        });
        jobs.into_iter().for_each(|(_, pass)| pass.finish());
    });
}

/// The first pass over one block of one input. Its rows are tallied until they show too many values,
/// and are counted for the sketch from there on.
struct FirstPass<'a> {
    tally: Option<Tally>,
    counter: Counter<'a>,
    /// The codes of the rows that are still to come.
    codes: &'a mut [u8],
    finished_tally: &'a mut Option<ValueCounts>,
    counts: &'a Mutex<CellCounts>,
}

impl FirstPass<'_> {
    fn add(&mut self, values: &[f64], weights: &[u64]) {
        let codes = self.codes.split_off_mut(..values.len()).expect("each row has a code");
        let n_tallied = self.tally.as_mut().map_or(0, |tally| tally.add(values, weights, codes));
        if n_tallied < values.len() {
            if let Some(full) = self.tally.take() {
                full.finish().add_to(&mut self.counter);
            }
            self.counter.add(&values[n_tallied..], &weights[n_tallied..]);
        }
    }

    fn finish(mut self) {
        if let Some(tally) = self.tally {
            self.finished_tally.insert(tally.finish()).add_to(&mut self.counter);
        }
        hand_in(self.counter, self.counts);
    }
}

/// A later pass over dense inputs, which reads only the blocks of rows that have no tally.
fn count_again(reader: &InputReader, row_weights: &RowWeights, searches: &[&mut CutSearch]) {
    let (tallied, others): (Vec<&CutSearch>, Vec<_>) = (searches.iter().map(|search| &**search))
        .partition(|search| search.tallies.iter().all(Option::is_some));
    parallel::map(tallied, |search| {
        let mut counter = Counter::new(&search.sketch);
        search.tallies.iter().flatten().for_each(|tally| tally.add_to(&mut counter));
        hand_in(counter, &search.counts);
    });
    let inputs = others.iter().map(|&search| (search.input, std::iter::repeat(search)));
    reader.in_blocks(TileShape::LONG, inputs, |block, jobs| {
        let mut counters: Vec<_> =
            jobs.iter().map(|(input, search)| (*input, Counter::new(&search.sketch))).collect();
        reader.for_each_tile(TileShape::LONG, block, &mut counters, |counter, rows, values| {
            counter.add(values, row_weights.of(rows));
        });
        for ((_, search), (_, counter)) in jobs.iter().zip(counters) {
            hand_in(counter, &search.counts);
        }
    });
}

/// Adds what one task has counted to what the others have.
fn hand_in(counter: Counter, counts: &Mutex<CellCounts>) {
    let own = counter.finish();
    // If another task has failed, the whole pass unwinds, and the counts are never read.
    if let Ok(mut counts) = counts.lock() {
        counts.merge(own);
    }
}

/// Writes the bins of dense inputs whose searches have ended.
fn write_bins(reader: &InputReader, searches: &mut [CutSearch]) {
    let (coded, others): (Vec<_>, Vec<_>) =
        searches.iter_mut().partition(|search| search.has_codes());
    let blocks = coded.into_iter().flat_map(|search| {
        let mapper = &*search.mapper;
        let tallies = search.tallies.iter().flatten();
        tallies.zip(search.bytes.chunks_mut(reader.block_len())).map(move |block| (mapper, block))
    });
    parallel::map(blocks, |(mapper, (tally, codes))| {
        tally.codes_to_bins(codes, |value| mapper.bin(value));
    });
    let jobs =
        others.into_iter().map(|search| (search.input, (&*search.mapper, &mut search.bytes)));
    write_columns(reader, jobs.collect());
}

/// The rows' weights in fixed point, which every pass over every input needs.
struct RowWeights {
    /// If each is 1, these are only as many as a tile has rows.
    each: Vec<u64>,
    are_ones: bool,
    total: u64,
}

impl RowWeights {
    fn new(weights: &Weights) -> Self {
        let n_rows = weights.n_local_rows();
        if weights.are_ones {
            let each = vec![1; n_rows.min(TileShape::LONG.n_rows)];
            return Self { each, are_ones: true, total: n_rows as u64 };
        }
        let mut each = memory::zeroed(n_rows);
        let totals = parallel::map_row_blocks(n_rows, &mut each[..], |rows, each| {
            each.iter_mut().zip(rows).for_each(|(out, row)| *out = weights.fixed_point(row));
            each.iter().sum::<u64>()
        });
        Self { each, are_ones: false, total: totals.iter().sum() }
    }

    /// The weights of the rows of one tile.
    fn of(&self, rows: Range<usize>) -> &[u64] {
        if self.are_ones { &self.each[..rows.len()] } else { &self.each[rows] }
    }
}

/// For each sketch, the counts of all workers' rows.
fn merge_across_workers(allreduce: AllReduce, local: Vec<CellCounts>) -> Vec<CellCounts> {
    allreduce.reduce(local, |all, more| {
        all.iter_mut().zip(more).for_each(|(counts, other)| counts.merge(other));
    })
}
