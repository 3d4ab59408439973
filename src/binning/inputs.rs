//! Which inputs each column gives the trees.

use super::bin_mapper::write_bins;
use super::categories::{self, FEW_CATEGORIES, Observations};
use super::sketching::cuts_of_values;
use super::{BinMapper, InputReader};
use crate::data::{Derived, Kind, Schema, Weights};
use crate::memory;
use crate::model::Input;
use crate::parallel;

/// An input that a column gives.
pub struct NewInput {
    /// The value of each category code. It is empty for a column of numbers.
    pub table: Vec<f64>,
    pub mapper: BinMapper,
    pub training_rows: TrainingRows,
}

/// What the training rows have for an input.
pub enum TrainingRows {
    /// The same values as any other rows.
    FromTable,
    /// A value of its own for each row.
    Values(Vec<f64>),
    /// The bins of such values, which take an eighth of the memory.
    Bins(Vec<u8>),
}

impl NewInput {
    pub fn numeric(table: Vec<f64>) -> Self {
        Self { table, mapper: BinMapper::NUMBERS, training_rows: TrainingRows::FromTable }
    }

    pub fn encoded(table: Vec<f64>, training_values: Vec<f64>) -> Self {
        Self {
            table,
            mapper: BinMapper::NUMBERS,
            training_rows: TrainingRows::Values(training_values),
        }
    }

    /// The input that takes this one's values for codes, and looks them up in another's table.
    pub fn looked_up_in(&self, other: Self) -> Self {
        let look_up =
            |codes: &[f64]| memory::collect(codes.iter().map(|&code| other.table[code as usize]));
        let table = look_up(&self.table);
        let TrainingRows::Values(codes) = &self.training_rows else {
            unreachable!("the codes are an encoding that has not been binned")
        };
        let training_rows = TrainingRows::Values(look_up(codes));
        Self { table, mapper: other.mapper, training_rows }
    }

    /// Replaces the training rows' own values by their bins, if there is a limit on the bins.
    pub fn binned(self, weights: &Weights, max_bins: Option<usize>) -> Self {
        let (TrainingRows::Values(values), Some(max_bins)) = (&self.training_rows, max_bins) else {
            return self;
        };
        let mapper = match self.mapper {
            BinMapper::Categories(_) => self.mapper,
            _ => BinMapper::Cuts(cuts_of_values(values, weights, max_bins)),
        };
        let mut bins = memory::zeroed(values.len());
        write_bins(mapper.bucketizer().as_ref(), values, &mut bins);
        Self { table: self.table, mapper, training_rows: TrainingRows::Bins(bins) }
    }
}

/// Whether any column's inputs depend on the [`Observations`]: it has many categories, or is a
/// combination.
pub fn has_many_categories(schema: &Schema) -> bool {
    schema.features.iter().any(|feature| feature.categories().len() > FEW_CATEGORIES)
        || schema.derived.iter().any(|derived| matches!(derived, Derived::Combination { .. }))
}

fn inputs_of(
    reader: &InputReader,
    column: usize,
    is_monotone: bool,
    observations: Option<&Observations>,
) -> Vec<NewInput> {
    let schema = reader.schema;
    let feature = schema.features.get(column);
    if feature.is_some_and(|feature| feature.kind == Kind::Empty) {
        return Vec::new();
    }
    let Some(n_categories) = schema.n_categories(column) else {
        return vec![NewInput::numeric(Vec::new())];
    };
    let ranks = feature.and_then(|_| reader.sample.category_order(schema, column));
    let mut inputs: Vec<NewInput> = ranks.map(NewInput::numeric).into_iter().collect();
    match observations {
        // Only the ranks keep to the order that a monotone constraint speaks of.
        _ if is_monotone => {}
        Some(observations) if feature.is_none() => {
            inputs.extend(categories::inputs_of_combination(reader, column, observations));
        }
        Some(observations) if n_categories > FEW_CATEGORIES => {
            inputs.extend(categories::inputs_of_many(reader, column, observations));
        }
        _ => inputs.push(categories::inputs_of_few(n_categories)),
    }
    inputs
}

/// Adds each column's inputs to the reader, and returns the mappers of all its inputs.
///
/// On a warm start the reader has the earlier model's inputs. They keep their positions, and those
/// that these rows do not give again are not split on any more.
pub fn add(
    reader: &mut InputReader,
    monotone: &[i8],
    observations: Option<&Observations>,
) -> Vec<BinMapper> {
    let n_columns = reader.schema.n_columns();
    let is_parallel = reader.sample.allreduce().is_single_worker();
    let by_column = parallel::map_if(is_parallel, 0..n_columns, |column| {
        let is_monotone = monotone.get(column).is_some_and(|&sign| sign != 0);
        inputs_of(reader, column, is_monotone, observations)
    });

    let mut mappers = vec![BinMapper::Unused; reader.inputs.len()];
    let mut earlier = vec![Vec::new(); n_columns];
    for (at, input) in reader.inputs.iter().enumerate() {
        earlier[input.column as usize].push(at);
    }
    for (column, new_inputs) in by_column.into_iter().enumerate() {
        for NewInput { table, mapper, training_rows } in new_inputs {
            let is_same = |at: &mut usize| have_same_bits(&reader.inputs[*at].table, &table);
            let known = earlier[column].extract_if(.., is_same).next();
            let at = known.unwrap_or_else(|| {
                reader.inputs.push(Input { column: column as u32, table });
                mappers.push(BinMapper::Unused);
                mappers.len() - 1
            });
            mappers[at] = mapper;
            match training_rows {
                TrainingRows::FromTable => {}
                TrainingRows::Values(values) => drop(reader.training_values.insert(at, values)),
                TrainingRows::Bins(bins) => drop(reader.training_bins.insert(at, bins)),
            }
        }
    }
    mappers
}

/// Equality under which NaN is equal to itself.
fn have_same_bits(a: &[f64], b: &[f64]) -> bool {
    a.iter().map(|value| value.to_bits()).eq(b.iter().map(|value| value.to_bits()))
}
