//! Where to cut a column of numbers into bins, given its quantile sketch.

use super::sketch::{ValueRange, even_bin_weight};
use crate::memory;

/// A gap between values is wide if it is this share of its distance from the median plus the
/// interquartile range.
const WIDE_GAP: f64 = 0.25;
/// At most one cut in this many goes to a wide gap.
const BINS_PER_GAP: usize = 16;
/// At most one bin in this many goes to a single heavy value. Each takes up to two cuts.
const BINS_PER_HEAVY_VALUE: usize = 4;

/// A threshold with `low <= threshold < high`, midway where the numbers allow.
pub fn midpoint(low: f64, high: f64) -> f64 {
    let middle = (low / 2.0 + high / 2.0).clamp(f64::MIN, f64::MAX);
    if low <= middle && middle < high { middle } else { low }
}

/// A cut between each two neighbours, given the least and the greatest value of each.
pub fn between_all(ranges: impl Iterator<Item = (f64, f64)> + Clone) -> Vec<f64> {
    let neighbours = ranges.clone().zip(ranges.skip(1));
    memory::collect(neighbours.map(|((_, below), (above, _))| midpoint(below, above)))
}

/// At most `max_bins - 1` ascending cuts. Few values get a bin each. Otherwise there are cuts at
/// wide gaps and around heavy values, and the rest make bins of even weight.
pub fn choose(ranges: &[ValueRange], max_bins: usize) -> Vec<f64> {
    if ranges.len() <= max_bins {
        return between_all(ranges.iter().map(|range| (range.min, range.max)));
    }
    let even_weight = even_bin_weight(ranges, max_bins);
    let gaps: Vec<usize> = wide_gaps(ranges).take(max_bins / BINS_PER_GAP).collect();
    let is_forced = forced_cuts(ranges, &gaps, even_weight, max_bins);

    // A heavy value fills one bin however heavy it is.
    let weight = |at: usize| ranges[at].weight.min(even_weight);
    let mut n_free_cuts = max_bins - 1 - is_forced.iter().filter(|&&forced| forced).count();
    let mut weight_left: f64 = (0..ranges.len()).map(weight).sum();
    let mut weight_in_bin = 0.0;
    let mut cuts = memory::with_capacity(max_bins - 1);
    // The bin beyond a wide gap may hold next to nothing, so it is given no share.
    let n_sharing = |first: usize, n_cuts: usize| {
        (max_bins - n_cuts - gaps.iter().filter(|&&gap| gap >= first).count()) as f64
    };
    let mut fair_share = weight_left / n_sharing(0, 0);
    for (at, &forced) in is_forced.iter().enumerate() {
        weight_in_bin += weight(at);
        let is_full = weight_in_bin + weight(at + 1) / 2.0 >= fair_share;
        if forced || (n_free_cuts > 0 && is_full) {
            cuts.push(midpoint(ranges[at].max, ranges[at + 1].min));
            n_free_cuts -= usize::from(!forced);
            weight_left -= std::mem::take(&mut weight_in_bin);
            fair_share = weight_left / n_sharing(at + 1, cuts.len());
        }
    }
    cuts
}

/// For each range but the last, whether a cut must follow it: at a wide gap, or beside a single
/// value that fills a bin by itself.
fn forced_cuts(
    ranges: &[ValueRange],
    gaps: &[usize],
    even_weight: f64,
    max_bins: usize,
) -> Vec<bool> {
    let mut is_forced = vec![false; ranges.len()];
    for &at in gaps {
        is_forced[at] = true;
    }
    let weights_of_single_values =
        ranges.iter().map(|range| range.weight * f64::from(range.is_single_value()));
    let heavy = largest_first(weights_of_single_values, even_weight);
    for at in heavy.take(max_bins / BINS_PER_HEAVY_VALUE) {
        is_forced[at.saturating_sub(1)..=at].fill(true);
    }
    is_forced.pop();
    is_forced
}

/// The ranges that a wide gap follows, widest first. A few outliers may be all that matters in a
/// column, and bins of even weight would mix them with ordinary values.
fn wide_gaps(ranges: &[ValueRange]) -> impl Iterator<Item = usize> {
    let total: f64 = ranges.iter().map(|range| range.weight).sum();
    let quantile = |share: f64| {
        let mut weight_so_far = 0.0;
        let reached = ranges.iter().find(|range| {
            weight_so_far += range.weight;
            weight_so_far >= share * total
        });
        reached.map_or(0.0, |range| range.min.clamp(f64::MIN, f64::MAX))
    };
    let median = quantile(0.5);
    let interquartile_range = quantile(0.75) - quantile(0.25);
    let widths = ranges.windows(2).map(move |pair| {
        let start = pair[0].max;
        let end = pair[1].min;
        let distance = (start - median).abs().min((end - median).abs());
        (end - start) / (distance + interquartile_range)
    });
    largest_first(widths, WIDE_GAP)
}

/// The positions of the scores that reach `least`, from the highest score down.
fn largest_first(scores: impl Iterator<Item = f64>, least: f64) -> impl Iterator<Item = usize> {
    let mut found: Vec<(usize, f64)> =
        scores.enumerate().filter(|&(_, score)| score >= least).collect();
    found.sort_by(|a, b| b.1.total_cmp(&a.1));
    found.into_iter().map(|(at, _)| at)
}

#[cfg(test)]
mod tests {
    use super::super::sketch::{Counter, QuantileSketch};
    use super::*;
    use crate::numeric::rng::{Purpose, RngKey};

    fn cuts(values: &[f64], max_bins: usize) -> Vec<f64> {
        let mut sketch = QuantileSketch::default();
        loop {
            let mut counter = Counter::new(&sketch);
            counter.add(values, &vec![1; values.len()]);
            let counts = counter.finish();
            if let Some(ranges) = sketch.finish_pass(&counts, max_bins, 1.0) {
                return choose(&ranges, max_bins);
            }
        }
    }

    fn uniform(count: usize) -> impl Iterator<Item = f64> {
        (0..count).map(|row| RngKey::new(0, Purpose::Rows).at(row).uniform())
    }

    #[test]
    fn bins_are_even_whatever_the_shape_or_order() {
        let shapes: [fn(f64) -> f64; 4] = [
            |u| u - 0.5,
            |u| (80.0 * u).exp(),
            |u| 1.7e9 + u,
            |u| if u < 0.001 { 60.0 } else { 40.7 + u * 1e-7 },
        ];
        for (shape, max_bins) in
            shapes.into_iter().flat_map(|shape| [(shape, 2), (shape, 16), (shape, 255)])
        {
            let mut values: Vec<f64> = uniform(50_000).map(shape).collect();
            let found = cuts(&values, max_bins);
            assert!(found.len() < max_bins && found.is_sorted());
            let mut counts = vec![0; max_bins];
            values.iter().for_each(|value| counts[found.partition_point(|cut| cut < value)] += 1);
            assert!(counts.iter().all(|&count| count < 2 * 50_000 / max_bins), "{counts:?}");
            values.reverse();
            assert_eq!(cuts(&values, max_bins), found);
        }
    }

    #[test]
    fn values_that_change_after_the_first_pass_still_give_ascending_cuts() {
        let mut values: Vec<f64> = uniform(5000).collect();
        let changed = values.iter().map(|&u| if u < 0.5 { (u - 0.3) * 1e3 } else { 1.6 - u });
        let changed: Vec<f64> = changed.chain([f64::NAN, f64::INFINITY]).collect();
        let mut sketch = QuantileSketch::default();
        let ranges = (0..20).find_map(|_| {
            let mut counter = Counter::new(&sketch);
            counter.add(&values, &vec![1; values.len()]);
            values.clone_from(&changed);
            sketch.finish_pass(&counter.finish(), 255, 1.0)
        });
        assert!(choose(&ranges.unwrap(), 255).is_sorted());
    }

    #[test]
    fn few_values_are_all_told_apart() {
        let values = [
            f64::NEG_INFINITY,
            f64::MIN,
            -0.0,
            1e-49,
            1.0,
            1f64.next_up(),
            f64::MAX,
            f64::INFINITY,
        ];
        let found = cuts(&[&values[..], &[0.0, f64::NAN]].concat(), 255);
        let bins = values.map(|value| found.partition_point(|&cut| cut < value));
        assert_eq!(bins, [0, 1, 2, 3, 4, 5, 6, 7]);
    }

    #[test]
    fn a_heavy_value_and_far_rows_get_their_own_bins() {
        let values: Vec<f64> =
            uniform(50_000).map(|u| u - 0.5).chain([0.0; 9000]).chain([7.0, 7.1, 1e9]).collect();
        let found = cuts(&values, 255);
        let bin = |value: f64| found.partition_point(|&cut| cut < value);
        assert!(values.iter().all(|&value| value == 0.0 || bin(value) != bin(0.0)));
        assert!(bin(0.5) < bin(7.0) && bin(7.1) < bin(1e9));
    }
}
