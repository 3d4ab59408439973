//! Where to cut a column of numbers into bins.

use super::sketch::{Cluster, bin_weight};

/// A gap is wide if it is this fraction of its distance from the bulk of the column.
const WIDE_GAP: f64 = 0.25;

/// A threshold with `low <= threshold < high`, midway where the numbers allow.
pub fn midpoint(low: f64, high: f64) -> f64 {
    let middle = (low / 2.0 + high / 2.0).clamp(f64::MIN, f64::MAX);
    if low <= middle && middle < high { middle } else { low }
}

/// At most `max_bins - 1` ascending cuts: between all values if they are few; otherwise at wide
/// gaps, around heavy values, and evenly by weight between those.
pub fn choose(clusters: &[Cluster], max_bins: usize) -> Vec<f64> {
    let cut_after = |at: usize| midpoint(clusters[at].max, clusters[at + 1].min);
    if clusters.len() <= max_bins {
        return (0..clusters.len().saturating_sub(1)).map(cut_after).collect();
    }
    let even = bin_weight(clusters, max_bins);
    let mut forced = vec![false; clusters.len()];
    let gaps: Vec<usize> = wide_gaps(clusters).take(max_bins / 16).collect();
    gaps.iter().for_each(|&at| forced[at] = true);
    let heavy = clusters
        .iter()
        .map(|cluster| if cluster.min == cluster.max { cluster.weight } else { 0.0 });
    for at in largest_first(heavy, even).take(max_bins / 4) {
        forced[at.saturating_sub(1)..=at].fill(true);
    }
    forced.pop();

    let weight = |at: usize| clusters[at].weight.min(even);
    let mut free_cuts = max_bins - 1 - forced.iter().filter(|&&forced| forced).count();
    let mut weight_left: f64 = (0..clusters.len()).map(weight).sum();
    let (mut cuts, mut filled) = (Vec::new(), 0.0);
    for (at, &forced) in forced.iter().enumerate() {
        filled += weight(at);
        // The bin beyond a wide gap may hold next to nothing, so it is given no share.
        let gaps_ahead = gaps.iter().filter(|&&gap| gap >= at).count();
        let fair_share = weight_left / (max_bins - cuts.len() - gaps_ahead) as f64;
        if forced || (free_cuts > 0 && filled + weight(at + 1) / 2.0 >= fair_share) {
            cuts.push(cut_after(at));
            free_cuts -= usize::from(!forced);
            weight_left -= std::mem::take(&mut filled);
        }
    }
    cuts
}

/// The clusters that a wide gap follows, widest first. A few far rows may be all that matters.
fn wide_gaps(clusters: &[Cluster]) -> impl Iterator<Item = usize> {
    let total: f64 = clusters.iter().map(|cluster| cluster.weight).sum();
    let [low, median, high] = [0.25, 0.5, 0.75].map(|share| {
        let mut below = 0.0;
        let reached = clusters.iter().find(|cluster| {
            below += cluster.weight;
            below >= share * total
        });
        reached.map_or(0.0, |cluster| cluster.min.clamp(f64::MIN, f64::MAX))
    });
    let widths = clusters.windows(2).map(move |pair| {
        let (start, end) = (pair[0].max, pair[1].min);
        (end - start) / ((start - median).abs().min((end - median).abs()) + (high - low))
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
    use super::super::sketch::Grid;
    use super::*;
    use crate::numeric::rng::{Purpose, RngKey};

    fn cuts(values: &[f64], max_bins: usize) -> Vec<f64> {
        let mut grid = Grid::new();
        loop {
            grid.add(values, std::iter::repeat(1));
            if let Some(clusters) = grid.finish_pass(max_bins, 1.0) {
                return choose(&clusters, max_bins);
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
