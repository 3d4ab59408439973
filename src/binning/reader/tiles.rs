//! Whole passes over many inputs. They go tile by tile, a tile being some rows of some inputs. A
//! matrix that is stored row by row is then fetched from memory once for many columns.
//!
//! A pass is shared among threads both by blocks of rows and by batches of inputs.

use super::InputReader;
use crate::data::{Neighbours, RowSelection, Values};
use crate::memory;
use crate::parallel::{self, check_interrupt, row_chunks};
use std::ops::Range;

/// Each block of rows has its own counts to set up and merge, which fewer rows would not repay.
const MIN_BLOCK_ROWS: usize = 1 << 15;
/// A tile is filled this many rows at a time, so that the next column finds them still in cache.
const FILL_ROWS: usize = 128;
/// This many rows of the next tile are fetched from memory while one is being worked on. Any
/// further rows are fetched while the tile is being filled.
const ROWS_AHEAD: usize = 512;
/// A gap between a tile's columns keeps them in different cache sets.
const COLUMN_GAP: usize = 8;
/// This many neighbouring columns of a float32 matrix fit a cache line.
const COLUMNS_PER_LINE: usize = 16;

/// The most rows and inputs in a tile.
#[derive(Clone, Copy)]
pub struct TileShape {
    pub n_rows: usize,
    n_inputs: usize,
}

impl TileShape {
    /// For work with small lookup tables. The tile stays in cache, and has whole rows of most tables.
    pub const SHORT: Self = Self { n_rows: ROWS_AHEAD, n_inputs: 32 };
    /// For work with large lookup tables, which must be fetched again for each tile.
    pub const LONG: Self = Self { n_rows: 4096, n_inputs: 16 };
}

impl InputReader<'_> {
    /// The number of rows in each block of a pass. The blocks divide the threads evenly.
    pub fn block_len(&self) -> usize {
        self.sample.n_local_rows().div_ceil(self.n_blocks()).max(1)
    }

    fn n_blocks(&self) -> usize {
        let n_threads = parallel::n_threads();
        let most = (self.sample.n_local_rows() / MIN_BLOCK_ROWS).min(n_threads);
        (1..=most).rfind(|&count| n_threads.is_multiple_of(count)).unwrap_or(1)
    }

    /// Makes one pass in parallel. Each input comes with an item for each block of rows, and `work`
    /// gets one block's rows with the items of as many inputs as fit a tile.
    pub fn in_blocks<T: Send>(
        &self,
        shape: TileShape,
        inputs: impl ExactSizeIterator<Item = (usize, impl Iterator<Item = T>)>,
        work: impl Fn(Range<usize>, Vec<(usize, T)>) + Sync + Send,
    ) {
        let threads_per_block = parallel::n_threads() / self.n_blocks();
        let n_inputs = inputs.len();
        let n_batches = n_inputs.div_ceil(shape.n_inputs).next_multiple_of(threads_per_block);
        let blocks = row_chunks(0..self.sample.n_local_rows(), self.block_len());
        let mut tasks: Vec<(Range<usize>, Vec<_>)> =
            (0..n_batches).flat_map(|_| blocks.clone().map(|rows| (rows, Vec::new()))).collect();
        let n_blocks = blocks.count();
        for (position, (input, items)) in inputs.enumerate() {
            let batch = position * n_batches / n_inputs;
            for ((_, jobs), item) in tasks[batch * n_blocks..][..n_blocks].iter_mut().zip(items) {
                jobs.push((input, item));
            }
        }
        tasks.retain(|(_, jobs)| !jobs.is_empty());
        parallel::map(tasks, |(rows, jobs)| work(rows, jobs));
    }

    /// Reads some rows of some inputs, each of which has a state of its own. For each tile, `visit`
    /// gets an input's state, the tile's rows, and the input's values there.
    pub fn for_each_tile<T>(
        &self,
        shape: TileShape,
        rows: Range<usize>,
        jobs: &mut [(usize, T)],
        mut visit: impl FnMut(&mut T, Range<usize>, &[f64]),
    ) {
        if jobs.is_empty() {
            return;
        }
        let inputs: Vec<usize> = jobs.iter().map(|&(input, _)| input).collect();
        let mut tile = Tile::new(self, &inputs, shape.n_rows.min(rows.len()));
        let rows_after = |row: usize, len: usize| row.min(rows.end)..rows.end.min(row + len);
        let share_of_ahead = ROWS_AHEAD.div_ceil(jobs.len());
        for tile_rows in row_chunks(rows.clone(), shape.n_rows) {
            check_interrupt();
            for part in row_chunks(tile_rows.clone(), FILL_ROWS) {
                let first = part.start - tile_rows.start;
                if first + FILL_ROWS >= ROWS_AHEAD && part.end < tile_rows.end {
                    tile.prefetch(rows_after(part.end, FILL_ROWS));
                }
                tile.fill(self.sample.table_rows(part.clone()), first..first + part.len());
            }
            for (at, (input, state)) in jobs.iter_mut().enumerate() {
                tile.prefetch(rows_after(tile_rows.end + at * share_of_ahead, share_of_ahead));
                let values = match self.training_values.get(input) {
                    Some(values) => &values[tile_rows.clone()],
                    None => &tile.values[at * tile.stride..][..tile_rows.len()],
                };
                visit(state, tile_rows.clone(), values);
            }
        }
    }
}

/// Where one or more of a tile's columns come from.
enum Source<'a> {
    Input(usize),
    Neighbours(Neighbours<'a>),
}

/// The values of some inputs in some rows, column after column.
struct Tile<'a> {
    reader: &'a InputReader<'a>,
    sources: Vec<Source<'a>>,
    /// Columns that between them touch most of the memory that all do.
    prefetched: Vec<Values<'a>>,
    values: Vec<f64>,
    stride: usize,
}

impl<'a> Tile<'a> {
    fn new(reader: &'a InputReader<'a>, inputs: &[usize], n_rows: usize) -> Self {
        let column = |input: usize| reader.columns.given.get(reader.inputs[input].column as usize);
        let as_stored = |input: usize| reader.given_column(input)?.as_stored();
        let mut sources = Vec::new();
        let mut rest = inputs;
        while let Some(&input) = rest.first() {
            let neighbours =
                rest.first_chunk().and_then(|next| Neighbours::new(next.map(as_stored)));
            rest = &rest[if neighbours.is_some() { Neighbours::WIDTH } else { 1 }..];
            sources.push(neighbours.map_or(Source::Input(input), Source::Neighbours));
        }
        let spread = inputs.iter().step_by(COLUMNS_PER_LINE).chain(inputs.last());
        let prefetched = spread.filter_map(|&input| Some(column(input)?.values)).collect();
        let stride = n_rows + COLUMN_GAP;
        Self { reader, sources, prefetched, values: memory::zeroed(stride * inputs.len()), stride }
    }

    fn prefetch(&self, rows: Range<usize>) {
        let rows = self.reader.sample.table_rows(rows);
        self.prefetched.iter().for_each(|column| column.prefetch(rows.clone()));
    }

    /// Reads rows of the table into these rows of the tile.
    fn fill(&mut self, in_table: RowSelection, in_tile: Range<usize>) {
        let mut columns = self.values.chunks_mut(self.stride);
        let mut next = || &mut columns.next().expect("each input has a column")[in_tile.clone()];
        for source in &self.sources {
            match source {
                Source::Input(input) => {
                    self.reader.inputs[*input].read(&self.reader.columns, in_table.clone(), next())
                }
                Source::Neighbours(neighbours) => {
                    neighbours.read(in_table.clone(), std::array::from_fn(|_| next()))
                }
            }
        }
    }
}
