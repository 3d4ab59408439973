//! Which inputs each of the caller's columns gives the trees.

use super::{BinMapper, BinningOptions, InputReader, target_encoding};
use crate::data::{FIRST_CATEGORY, Kind};
use crate::model::Input;
use crate::numeric::rng::RngKey;
use crate::parallel;

/// A categorical input has one byte for each row.
const MAX_GROUPS: usize = 256;
/// With more categories than this, trees that may split off any set of them memorise their rows.
const FEW_CATEGORIES: usize = 32;
/// Among that many categories, those lighter than this share a group.
const MIN_GROUP_WEIGHT: f64 = 5.0;

/// An input that a column gives.
pub struct NewInput {
    /// The value of each category code. It is empty for a column of numbers.
    pub table: Vec<f64>,
    pub mapper: BinMapper,
    /// The value of each training row, if that is not the one in the table.
    pub training_values: Option<Vec<f64>>,
}

impl NewInput {
    fn numeric(table: Vec<f64>) -> Self {
        Self { table, mapper: BinMapper::NUMBERS, training_values: None }
    }
}

/// Adds each column's inputs to the reader, and returns the mappers of all its inputs.
///
/// On a warm start the reader has the earlier model's inputs. They keep their positions, and those
/// that these rows do not give again are not split on any more.
pub fn add(reader: &mut InputReader, options: BinningOptions) -> Vec<BinMapper> {
    let features = &reader.schema.features;
    let has_many = features.iter().any(|feature| feature.categories().len() > FEW_CATEGORIES);
    let encoding = (options.target_encoding.filter(|_| has_many))
        .map(|(n_classes, key)| (target_encoding::targets(reader.sample, n_classes), key));
    let is_parallel = reader.sample.allreduce().is_single_worker();
    let by_column =
        parallel::map_if(is_parallel, features.iter().enumerate(), |(column, feature)| {
            match &feature.kind {
                Kind::Empty => vec![],
                Kind::Categories(all) => {
                    of_categories(reader, column, all.len(), encoding.as_ref())
                }
                _ => vec![NewInput::numeric(Vec::new())],
            }
        });

    let mut mappers = vec![BinMapper::Unused; reader.inputs.len()];
    let mut earlier = vec![Vec::new(); features.len()];
    for (at, input) in reader.inputs.iter().enumerate() {
        earlier[input.column as usize].push(at);
    }
    for (column, new_inputs) in by_column.into_iter().enumerate() {
        for NewInput { table, mapper, training_values } in new_inputs {
            let is_same = |at: &mut usize| have_same_bits(&reader.inputs[*at].table, &table);
            let known = earlier[column].extract_if(.., is_same).next();
            let at = known.unwrap_or_else(|| {
                reader.inputs.push(Input { column: column as u32, table });
                mappers.push(BinMapper::Unused);
                mappers.len() - 1
            });
            mappers[at] = mapper;
            reader.training_values.extend(training_values.map(|values| (at, values)));
        }
    }
    mappers
}

/// Equality under which NaN is equal to itself.
fn have_same_bits(a: &[f64], b: &[f64]) -> bool {
    a.iter().map(|value| value.to_bits()).eq(b.iter().map(|value| value.to_bits()))
}

/// Few categories are split as sets. Many are split by their mean targets and their frequency.
fn of_categories(
    reader: &InputReader,
    column: usize,
    n_categories: usize,
    encoding: Option<&(Vec<Vec<f64>>, RngKey)>,
) -> Vec<NewInput> {
    let sample = reader.sample;
    let codes = reader.column(column);
    let mut counts = vec![0; FIRST_CATEGORY + n_categories];
    for (row, &code) in codes.iter().enumerate() {
        counts[code as usize] += sample.weights.count(row);
    }
    let counts = sample.allreduce().sums(counts);
    let weights: Vec<f64> =
        counts.iter().map(|&count| count as f64 / sample.weights.unit).collect();

    let Some((targets, key)) =
        encoding.filter(|(targets, _)| n_categories > FEW_CATEGORIES && !targets.is_empty())
    else {
        let table = groups(&weights);
        let n_groups = table.iter().copied().fold(0.0, f64::max) as usize + 1;
        let mapper = BinMapper::Categories(n_groups);
        return vec![NewInput { table, mapper, training_values: None }];
    };
    let means = targets.iter().map(|targets| {
        let encoded =
            target_encoding::encode(&codes, weights.len(), targets, sample, key.at(column));
        NewInput { training_values: Some(encoded.in_training), ..NewInput::numeric(encoded.table) }
    });
    let frequency = weights.iter().map(|&weight| if weight > 0.0 { weight } else { f64::NAN });
    means.chain([NewInput::numeric(frequency.collect())]).collect()
}

/// The group of each category code, given the weight of each. Missing and unseen values keep the
/// first two groups, the heaviest categories get one each, and any others share the last.
fn groups(weights: &[f64]) -> Vec<f64> {
    let mut own: Vec<usize> = (FIRST_CATEGORY..weights.len()).collect();
    if own.len() > FEW_CATEGORIES {
        own.retain(|&code| weights[code] >= MIN_GROUP_WEIGHT);
    }
    own.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
    own.truncate(MAX_GROUPS - FIRST_CATEGORY - 1);
    let mut table = vec![(FIRST_CATEGORY + own.len()) as f64; weights.len()];
    for (group, code) in (0..FIRST_CATEGORY).chain(own).enumerate() {
        table[code] = group as f64;
    }
    table
}
