//! Exact weighted quantiles, of one worker's values or of all workers'.

use crate::data::Weights;
use crate::numeric::math::{from_order_key, order_key};
use crate::parallel;
use crate::parallel::AllReduce;
use std::cmp::Ordering;

/// Values, each with the integer count of its weight.
pub type Group = Vec<(f64, u64)>;

pub fn weighted(values: impl IntoIterator<Item = f64>, weights: &Weights) -> Group {
    values.into_iter().enumerate().map(|(row, value)| (value, weights.count(row))).collect()
}

pub fn weight_of(items: &[(f64, u64)]) -> u64 {
    items.iter().map(|item| item.1).sum()
}

/// For each group, the value with this share of the weight below it: midway if that falls between two.
pub fn quantiles(groups: &mut [Group], share: f64, allreduce: AllReduce) -> Vec<f64> {
    // The units of weight, counted from 1, whose values lie on either side of the quantile.
    let places = |total: u64| {
        let place = share * total as f64;
        [place.ceil() as u64, place as u64 + 1].map(|place| place.clamp(1, total.max(1)))
    };
    let totals = allreduce.sums(groups.iter().map(|group| weight_of(group)).collect());
    let places: Vec<[u64; 2]> = totals.into_iter().map(places).collect();
    let pairs = if allreduce.is_single_worker() {
        parallel::map(groups.iter_mut().zip(places), |(group, places)| select(group, places))
    } else {
        narrow_down(groups, &places, allreduce)
    };
    pairs
        .into_iter()
        .map(|[low, high]| if low == high { low } else { low / 2.0 + high / 2.0 })
        .collect()
}

/// The values at two places that are the same or neighbours.
fn select(mut items: &mut [(f64, u64)], [mut wanted, next]: [u64; 2]) -> [f64; 2] {
    let (wants_next, mut above, mut total) = (next > wanted, f64::INFINITY, weight_of(items));
    loop {
        let middle = ((items.len() as f64 * wanted as f64 / total as f64) as usize)
            .clamp(items.len() / 16, (items.len() - 1) - items.len() / 16);
        let (lower, &mut (value, weight), upper) = items.select_nth_unstable_by(middle, |a, b| {
            a.0.partial_cmp(&b.0).unwrap_or(Ordering::Equal)
        });
        let below = weight_of(lower);
        if wanted <= below {
            (items, above, total) = (lower, value, below);
        } else if wanted > below + weight {
            (items, wanted, total) = (upper, wanted - below - weight, total - below - weight);
        } else if wants_next && wanted == below + weight {
            return [value, upper.iter().map(|item| item.0).fold(above, f64::min)];
        } else {
            return [value; 2];
        }
    }
}

/// Finds each place's value a byte at a time, from the weights that all workers have below each candidate.
fn narrow_down(groups: &[Group], places: &[[u64; 2]], allreduce: AllReduce) -> Vec<[f64; 2]> {
    let cumulative = parallel::map(groups, |group| {
        let mut keyed: Vec<(u64, u64)> =
            group.iter().map(|&(value, weight)| (order_key(value), weight)).collect();
        keyed.sort_unstable_by_key(|item| item.0);
        (1..keyed.len()).for_each(|at| keyed[at].1 += keyed[at - 1].1);
        keyed
    });
    let mut keys = vec![0u64; 2 * groups.len()];
    for shift in (0..64).step_by(8).rev() {
        let weight_below = |at: usize| {
            let (items, bound) =
                (&cumulative[at / 512], keys[at / 256] | (at as u64 % 256) << shift);
            items[..items.partition_point(|item| item.0 < bound)].last().map_or(0, |item| item.1)
        };
        let below = allreduce.sums((0..256 * keys.len()).map(weight_below).collect());
        for ((key, below), place) in
            keys.iter_mut().zip(below.chunks(256)).zip(places.as_flattened())
        {
            *key |= (below.partition_point(|weight| weight < place) as u64 - 1) << shift;
        }
    }
    keys.chunks(2).map(|keys| [from_order_key(keys[0]), from_order_key(keys[1])]).collect()
}

#[cfg(test)]
mod tests {
    use crate::numeric::rng::{Purpose, RngKey};

    #[test]
    fn weighted_quantiles_equal_those_of_repeated_values() {
        for case in 0..300 {
            let key = RngKey::new(case, Purpose::Rows);
            let items: Vec<_> = (0..1 + key.below(60))
                .map(|at| (key.at(at).below(20) as f64, 1 + key.at(at).at(0).below(3) as u64))
                .collect();
            let mut repeated: Vec<f64> =
                items.iter().flat_map(|&(value, weight)| vec![value; weight as usize]).collect();
            repeated.sort_by(f64::total_cmp);
            for share in [0.125, 0.5, 0.75] {
                let place = share * repeated.len() as f64;
                let expected =
                    (repeated[place.ceil() as usize - 1] + repeated[place as usize]) / 2.0;
                assert_eq!(
                    super::quantiles(&mut [items.clone()], share, Default::default()),
                    [expected]
                );
            }
        }
    }
}
