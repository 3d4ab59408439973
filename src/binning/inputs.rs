//! Which inputs each of the caller's columns gives the trees.

use super::bin_mapper::BinMapper;
use super::reader::InputReader;
use super::{BinningOptions, target_encoding};
use crate::data::{FIRST_CATEGORY, Kind, Schema};
use crate::model::Input;
use crate::numeric::rng::RngKey;
use crate::parallel;

const MAX_GROUPS: usize = 256;
/// With more categories than this, trees that may split off any set of them memorise their rows.
const FEW_CATEGORIES: usize = 32;
/// Among that many, categories lighter than this share a group.
const LEAST_WEIGHT: f64 = 5.0;

/// An input, its scale (yet to be filled, for numbers), and any values that training rows take instead.
type Wanted = (Input, BinMapper, Option<Vec<f64>>);

/// Gives each column its inputs, and returns every input's scale. Those that the reader has keep their places.
pub fn add(
    reader: &mut InputReader,
    schema: &Schema,
    resolution: BinningOptions,
) -> Vec<BinMapper> {
    let has_many =
        schema.features.iter().any(|feature| feature.categories().len() > FEW_CATEGORIES);
    let learns_from = resolution
        .statistics
        .filter(|_| has_many)
        .map(|(n_classes, key)| (target_encoding::targets(reader.sample, n_classes), key));
    let wanted = parallel::map_if(
        reader.sample.allreduce().is_single_worker(),
        schema.features.iter().enumerate(),
        |(column, feature)| match &feature.kind {
            Kind::Empty => vec![],
            Kind::Categories(categories) => {
                of_categories(reader, column, categories.len(), learns_from.as_ref())
            }
            _ => vec![(
                Input { column: column as u32, table: Vec::new() },
                BinMapper::Exact(Vec::new()),
                None,
            )],
        },
    );
    let mut mappers = vec![BinMapper::Unused; reader.inputs.len()];
    let mut earlier = vec![Vec::new(); schema.features.len()];
    reader
        .inputs
        .iter()
        .enumerate()
        .for_each(|(at, input)| earlier[input.column as usize].push(at));
    for (input, scale, in_training) in wanted.into_iter().flatten() {
        let is_same = |at: &mut usize| {
            reader.inputs[*at]
                .table
                .iter()
                .map(|value| value.to_bits())
                .eq(input.table.iter().map(|value| value.to_bits()))
        };
        let known = earlier[input.column as usize].extract_if(.., is_same).next();
        let at = known.unwrap_or_else(|| {
            reader.inputs.push(input);
            mappers.push(BinMapper::Unused);
            mappers.len() - 1
        });
        mappers[at] = scale;
        reader.stand_ins.extend(in_training.map(|values| (at, values)));
    }
    mappers
}

/// Few categories are split as sets. Many are split by their mean targets and by how common they are.
fn of_categories(
    reader: &InputReader,
    column: usize,
    n_categories: usize,
    learns_from: Option<&(Vec<Vec<f64>>, RngKey)>,
) -> Vec<Wanted> {
    let (codes, input) = (reader.column(column), |table| Input { column: column as u32, table });
    let mut weights = vec![0; FIRST_CATEGORY + n_categories];
    codes
        .iter()
        .enumerate()
        .for_each(|(row, &code)| weights[code as usize] += reader.sample.weights.count(row));
    let weights: Vec<f64> = reader
        .sample
        .allreduce()
        .sums(weights)
        .iter()
        .map(|&weight| weight as f64 / reader.sample.weights.unit)
        .collect();
    let Some((targets, key)) =
        learns_from.filter(|(targets, _)| n_categories > FEW_CATEGORIES && !targets.is_empty())
    else {
        let table = groups(&weights);
        let n_groups = table.iter().copied().fold(0.0, f64::max) as usize + 1;
        return vec![(input(table), BinMapper::Categories(n_groups), None)];
    };
    let means = targets.iter().map(|targets| {
        target_encoding::encode(&codes, weights.len(), targets, reader.sample, key.at(column))
    });
    let frequency =
        weights.iter().map(|&weight| if weight > 0.0 { weight } else { f64::NAN }).collect();
    let tables = means
        .map(|encoding| (encoding.table, Some(encoding.in_training)))
        .chain([(frequency, None)]);
    tables
        .map(|(table, in_training)| (input(table), BinMapper::Exact(Vec::new()), in_training))
        .collect()
}

/// The group of each category code, given the weight of each. Missing and unseen values keep the
/// first two groups, the heaviest categories get one each, and any others share the last.
fn groups(weights: &[f64]) -> Vec<f64> {
    let mut own: Vec<usize> = (FIRST_CATEGORY..weights.len()).collect();
    if own.len() > FEW_CATEGORIES {
        own.retain(|&code| weights[code] >= LEAST_WEIGHT);
    }
    own.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
    own.truncate(MAX_GROUPS - FIRST_CATEGORY - 1);
    let mut table = vec![(FIRST_CATEGORY + own.len()) as f64; weights.len()];
    for (group, code) in (0..FIRST_CATEGORY).chain(own).enumerate() {
        table[code] = group as f64;
    }
    table
}
