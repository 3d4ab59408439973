//! The order of a column's categories, where the caller has declared one.

use super::schema::{comparable_labels, is_all_missing};
use super::{FIRST_CATEGORY, Label, Meaning, Sample, Schema, Table};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// What some workers know about the order of one column.
#[derive(PartialEq, Serialize, Deserialize)]
enum Order {
    /// They hold nothing but missing values, whose type says nothing.
    Unknown,
    /// They all declare these categories, in this order.
    Declared(Vec<Label>),
    /// One of them declares no order, or two declare different ones.
    Unordered,
}

impl Order {
    fn of(table: &Table, column: usize) -> Self {
        match table.column(column).1 {
            _ if is_all_missing(table, column) => Self::Unknown,
            Meaning::OrderedCategories(given) => Self::Declared(comparable_labels(given)),
            _ => Self::Unordered,
        }
    }

    fn merge(&mut self, other: Self) {
        if *self == Self::Unknown {
            *self = other;
        } else if other != Self::Unknown && other != *self {
            *self = Self::Unordered;
        }
    }
}

impl Sample<'_> {
    /// For an ordered column, the rank of each category code, counted from 0. Missing, unseen and
    /// undeclared categories have NaN. `None` unless all workers declare the same order.
    ///
    /// This is an all-reduce.
    pub fn category_order(&self, schema: &Schema, column: usize) -> Option<Vec<f64>> {
        let declared = self.declared_orders(column..column + 1).pop()??;
        let feature = &schema.features[column];
        let known = feature.categories();
        let mut ranks = vec![f64::NAN; FIRST_CATEGORY + known.len()];
        for (rank, label) in declared.iter().enumerate() {
            if let Some(code) = feature.find(label) {
                ranks[code as usize] = rank as f64;
            }
        }
        (!known.is_empty()).then_some(ranks)
    }

    /// Each of these columns' categories in their order, if all workers declare the same.
    pub(super) fn declared_orders(&self, columns: Range<usize>) -> Vec<Option<Vec<Label>>> {
        let local: Vec<Order> = columns.map(|column| Order::of(self.table, column)).collect();
        let orders = self.allreduce().reduce(local, |orders, others| {
            for (order, other) in orders.iter_mut().zip(others) {
                order.merge(other);
            }
        });
        let declared = |order| match order {
            Order::Declared(labels) => Some(labels),
            Order::Unknown | Order::Unordered => None,
        };
        orders.into_iter().map(declared).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Column, Dataset};
    use crate::parallel::AllReduce;

    fn sizes(names: &[&str]) -> Vec<Label> {
        names.iter().map(|&name| name.into()).collect()
    }

    /// Calls `read` on a sample whose one column holds the first and the third category.
    fn with_sample<R>(meaning: Meaning, read: impl Fn(&Sample) -> R) -> R {
        let positions: &[i8] = &[0, 2, -1];
        let table = Table::from_columns(vec![Column { values: positions.into(), meaning }]);
        let data = Dataset::new(table.unwrap(), &[0.0; 3]);
        read(&data.sample("", AllReduce::default(), &[]).unwrap())
    }

    #[test]
    fn codes_get_the_ranks_that_the_column_declares() {
        let learn = |sample: &Sample| Schema::learn(sample, &[]).unwrap();
        let schema = with_sample(Meaning::OrderedCategories(sizes(&["S", "M", "L"])), learn);
        assert_eq!(schema.features[0].categories(), sizes(&["L", "M", "S"]));

        let ranks = |meaning| {
            format!("{:?}", with_sample(meaning, |sample| sample.category_order(&schema, 0)))
        };
        let same = Meaning::OrderedCategories(sizes(&["S", "M", "L"]));
        assert_eq!(ranks(same), "Some([NaN, NaN, 2.0, 1.0, 0.0])");
        let other = Meaning::OrderedCategories(sizes(&["XS", "S", "L"]));
        assert_eq!(ranks(other), "Some([NaN, NaN, 2.0, NaN, 1.0])");
        assert_eq!(ranks(Meaning::Categories(sizes(&["S", "M", "L"]))), "None");
    }
}
