//! Candidates from pairs of columns: arithmetic, differences of dates, and a number relative to
//! its category.

use super::gathered::{GatheredRows, RankedColumn};
use super::has_values;
use crate::data::{Derived, Kind, Operator};

/// Every pair of this many columns of numbers is tried with every operator.
const N_NUMBERS: usize = 16;
/// They are sought among this many, so that a table of thousands of flags is not read whole.
const MAX_NUMBERS_READ: usize = 64;
/// With only two values, one split does all that arithmetic could.
const MIN_VALUES: usize = 3;
/// Every pair of this many columns of dates gives its difference.
const N_DATES: usize = 8;
/// Each of this many columns of numbers is set against each of as many columns of categories.
const N_RELATIVE: usize = 6;
/// With fewer distinct values, a number less its category's mean mostly tells which category it is.
const MIN_RELATIVE_VALUES: usize = 32;

/// A column of numbers or durations, with its value in each row of a search.
pub struct NumberColumn {
    pub ranked: RankedColumn,
    pub values: Vec<f64>,
}

/// The columns of numbers that gain most.
pub fn best(rows: &GatheredRows, columns: &[RankedColumn]) -> Vec<NumberColumn> {
    let is_number =
        |of: &&RankedColumn| matches!(rows.kind(of.column), Kind::Number | Kind::Duration);
    (columns.iter().filter(is_number).take(MAX_NUMBERS_READ))
        .map(|&ranked| NumberColumn { ranked, values: rows.column(ranked.column) })
        .filter(|number| has_values(number.values.iter().copied(), MIN_VALUES))
        .take(N_NUMBERS)
        .collect()
}

pub fn candidates(
    rows: &GatheredRows,
    columns: &[RankedColumn],
    numbers: &[NumberColumn],
) -> Vec<Derived> {
    use Operator::{Add, Divide, Multiply, Subtract};
    let best = |is_wanted: &dyn Fn(&Kind) -> bool, count: usize| -> Vec<u32> {
        let columns = columns.iter().map(|ranked| ranked.column);
        columns.filter(|&column| is_wanted(rows.kind(column))).take(count).collect()
    };
    let dates = best(&|kind| *kind == Kind::Instant, N_DATES);
    // A mean says little if most categories have a single row.
    let sizes = MIN_VALUES..rows.n_rows() / 2;
    let has_means =
        |kind: &Kind| matches!(kind, Kind::Categories(all) if sizes.contains(&all.len()));
    let categories = best(&has_means, N_RELATIVE);
    let operands: Vec<u32> = numbers.iter().map(|number| number.ranked.column).collect();

    let mut candidates = Vec::new();
    for columns in pairs(&operands) {
        let operators = [Add, Subtract, Multiply, Divide];
        candidates.extend(operators.map(|operator| Derived::Arithmetic { columns, operator }));
    }
    // A table most often lists a start before its end, so this way round the difference is positive.
    let differences = pairs(&dates).map(|[start, end]| [end, start]);
    candidates
        .extend(differences.map(|columns| Derived::Arithmetic { columns, operator: Subtract }));
    let has_many = |of: &&NumberColumn| has_values(of.values.iter().copied(), MIN_RELATIVE_VALUES);
    for number in numbers.iter().filter(has_many).take(N_RELATIVE) {
        candidates.extend(categories.iter().map(|&category| Derived::Relative {
            columns: [number.ranked.column, category],
            means: Vec::new(),
        }));
    }
    candidates
}

/// Every pair of the columns, the earlier column of the table first. All folds then write the same
/// feature in the same way.
fn pairs(columns: &[u32]) -> impl Iterator<Item = [u32; 2]> {
    let with_earlier = |at: usize| {
        let column = columns[at];
        columns[..at].iter().map(move |&other| [column.min(other), column.max(other)])
    };
    (0..columns.len()).flat_map(with_earlier)
}
