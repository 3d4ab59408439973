//! Learning to rank: NDCG, MAP, and the LambdaMART loss (Burges, 2010).
//!
//! Each pair of a query's rows pushes the more relevant one up and the other down, in proportion
//! to the NDCG that swapping them would change. A row's gradient, its lambda, sums those pushes.

use super::Loss;
use crate::data::Sample;
use crate::error::{Result, ensure, invalid};
use crate::memory;
use crate::model::{Link, Scores};
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::math::{exp, ln, order_key};
use crate::numeric::rng::{Purpose, RngKey};
use crate::numeric::simd::{inlined, vectorized};
use crate::parallel::{self, AllReduce};
use fearless_simd::{f64x4, prelude::*};
use std::f64::consts::{LN_2, SQRT_2};
use std::ops::Range;

/// Unless `scoring` says otherwise, NDCG is reported over this many top rows.
pub const REPORTED_RANKS: usize = 10;
/// For average precision, a row is relevant above this gain, which is that of a relevance of 0.5.
const MAX_IRRELEVANT_GAIN: f64 = SQRT_2 - 1.0 + 1e-12;
/// A pair counts only if one of its rows is among this many at the top. The cost of a query then
/// grows with its rows, and not with their square.
const TRUNCATION_LEVEL: usize = 30;
/// A row's gain is `2^relevance - 1`, so a larger relevance would drown all others.
const MAX_RELEVANCE: f64 = 31.0;
/// Scores are held within this of the query's median, so that their exponentials can be added.
const MAX_SCORE_DISTANCE: f64 = 300.0;
/// Keeps a division finite for a query without relevant rows.
const MIN_IDEAL_DCG: f64 = 1e-100;
/// Below this, `ln(1 + x) / x` is imprecise, and is taken to be 1.
const MIN_LAMBDA_TOTAL: f64 = 1e-9;
/// The number of pairs that are computed at once.
const LANES: usize = 4;
const QUERIES_PER_TASK: usize = 16;

/// The discounted cumulative gain of the first `n_ranks` gains.
fn dcg(gains: &[f64], discounts: &[f64], n_ranks: usize) -> f64 {
    gains.iter().zip(discounts).take(n_ranks).map(|(gain, discount)| gain * discount).sum()
}

struct Query {
    /// The rows and their gains. They are shuffled, so that the order of the data breaks no tie.
    rows: Vec<(usize, f64)>,
    /// The best possible DCG over [`Queries::n_ranks`] rows.
    ideal_reported_dcg: f64,
    /// The best possible DCG over [`TRUNCATION_LEVEL`] rows.
    ideal_trained_dcg: f64,
    /// The mean weight of its rows.
    weight: f64,
}

impl Query {
    fn new(sample: &Sample, rows: &[usize], discounts: &[f64], n_ranks: usize) -> Self {
        let gain = |row: usize| exp(sample.targets[row] * LN_2) - 1.0;
        let mut rows: Vec<(usize, f64)> = memory::collect(rows.iter().map(|&row| (row, gain(row))));
        // This is a Fisher-Yates shuffle. Its seed is fixed, so that NDCG depends on no seed.
        let key = RngKey::new(0, Purpose::Rows);
        for at in 1..rows.len() {
            rows.swap(at, key.at(at).below(at + 1));
        }
        let mut ideal_gains: Vec<f64> = rows.iter().map(|&(_, gain)| gain).collect();
        ideal_gains.sort_by(|a, b| b.total_cmp(a));
        let total_weight: f64 = rows.iter().map(|&(row, _)| sample.weights.get(row)).sum();
        Self {
            ideal_reported_dcg: dcg(&ideal_gains, discounts, n_ranks),
            ideal_trained_dcg: dcg(&ideal_gains, discounts, TRUNCATION_LEVEL),
            weight: total_weight / rows.len() as f64,
            rows,
        }
    }
}

/// One query's rows from the highest score down. The buffers are reused from query to query.
/// Those of floats end in [`LANES`] items of padding, so that a vector can start at any row.
#[derive(Default)]
struct RankedQuery {
    /// The high half is a key that falls as the score rises. The low half is a position in
    /// [`Query::rows`].
    order: Vec<u128>,
    gains: Vec<f64>,
    /// The scores, until [`RankedQuery::write_lambdas`] replaces them by their exponentials.
    scores: Vec<f64>,
    /// 1 for a row, and 0 for padding.
    is_row: Vec<f64>,
    gradients: Vec<f64>,
    hessians: Vec<f64>,
}

/// The position in [`Query::rows`] of an item of [`RankedQuery::order`].
#[inline(always)]
fn position_in_query(item: u128) -> usize {
    item as u64 as usize
}

impl RankedQuery {
    fn rank(&mut self, query: &Query, scores: &[f64]) {
        let item = |(&(row, _), position): (&(usize, f64), u128)| {
            (u128::from(!order_key(scores[row])) << 64) | position
        };
        self.order.clear();
        self.order.extend(query.rows.iter().zip(0..).map(item));
        self.order.sort_unstable();
        for buffer in [
            &mut self.gains,
            &mut self.scores,
            &mut self.is_row,
            &mut self.gradients,
            &mut self.hessians,
        ] {
            buffer.clear();
            buffer.resize(query.rows.len() + LANES, 0.0);
        }
        for (rank, &item) in self.order.iter().enumerate() {
            let (row, gain) = query.rows[position_in_query(item)];
            self.gains[rank] = gain;
            self.scores[rank] = scores[row];
            self.is_row[rank] = 1.0;
        }
    }

    /// This is 1 for a query without relevant rows, which any order ranks perfectly.
    fn ndcg(&self, query: &Query, discounts: &[f64], n_ranks: usize) -> f64 {
        if query.ideal_reported_dcg > 0.0 {
            dcg(&self.gains, discounts, n_ranks) / query.ideal_reported_dcg
        } else {
            1.0
        }
    }

    /// The mean precision at the relevant rows among the first. Like NDCG, it is 1 if none is relevant.
    fn average_precision(&self, n_ranks: usize) -> f64 {
        let relevant = (1..).zip(&self.gains).filter(|&(_, &gain)| gain > MAX_IRRELEVANT_GAIN);
        let n_possible = relevant.clone().count().min(n_ranks);
        let ranks = relevant.map(|(rank, _)| rank).take_while(|&rank| rank <= n_ranks);
        let total: f64 =
            ranks.zip(1..).map(|(rank, n_found)| f64::from(n_found) / rank as f64).sum();
        if n_possible > 0 { total / n_possible as f64 } else { 1.0 }
    }

    /// Writes each row's gradient and hessian, in the order of [`Query::rows`].
    #[inline(always)]
    fn write_lambdas<S: Simd>(
        &mut self,
        simd: S,
        query: &Query,
        discounts: &[f64],
        out: &mut [[f64; 2]],
    ) {
        let n_rows = query.rows.len();
        let zero = f64x4::splat(simd, 0.0);
        // With an exponential for each row, the sigmoid of a pair needs only a division.
        let median = self.scores[n_rows / 2];
        for score in &mut self.scores {
            *score = exp((*score - median).clamp(-MAX_SCORE_DISTANCE, MAX_SCORE_DISTANCE));
        }

        let mut lambda_total = zero;
        for upper in 0..n_rows.min(TRUNCATION_LEVEL) {
            let mut upper_gradient = zero;
            let mut upper_hessian = zero;
            for lower in (upper + 1..n_rows).step_by(LANES) {
                let load = inlined(
                    #[inline(always)]
                    |values: &[f64]| f64x4::from_slice(simd, &values[lower..][..LANES]),
                );
                // What swapping the two would add to the DCG: positive if the lower row is better.
                let swap_gain = (load(&self.gains) - self.gains[upper])
                    * (zero + discounts[upper] - load(discounts))
                    * load(&self.is_row);
                let lower_exp = load(&self.scores);
                let upper_exp = zero + self.scores[upper];
                // The probability that the model gives to the wrong order of the pair.
                let worse_exp = swap_gain.simd_gt(0.0).select(upper_exp, lower_exp);
                let p_wrong = worse_exp / (lower_exp + upper_exp);
                let lambda = swap_gain * p_wrong;
                let hessian = lambda.abs() * (zero + 1.0 - p_wrong);
                (load(&self.gradients) - lambda).store_slice(&mut self.gradients[lower..][..LANES]);
                (load(&self.hessians) + hessian).store_slice(&mut self.hessians[lower..][..LANES]);
                upper_gradient += lambda;
                upper_hessian += hessian;
                lambda_total += lambda.abs();
            }
            self.gradients[upper] += upper_gradient.to_array().iter().sum::<f64>();
            self.hessians[upper] += upper_hessian.to_array().iter().sum::<f64>();
        }

        // The lambdas are scaled from a total of `x` to `log2(1 + x)`, as in LightGBM. Otherwise,
        // queries with many wrong pairs would drown the rest.
        let ideal_dcg = query.ideal_trained_dcg.max(MIN_IDEAL_DCG);
        let total = 2.0 * lambda_total.to_array().iter().sum::<f64>() / ideal_dcg;
        let damping = if total > MIN_LAMBDA_TOTAL { ln(1.0 + total) / total } else { 1.0 };
        let scale = damping / LN_2 / ideal_dcg;
        for (rank, &item) in self.order.iter().enumerate() {
            out[position_in_query(item)] =
                [self.gradients[rank] * scale, self.hessians[rank] * scale];
        }
    }
}

/// A sample's rows, grouped by query. The rows of one query need not be neighbours.
pub struct Queries<'a> {
    queries: Vec<Query>,
    /// The discount of each rank, `1 / log2(rank + 2)`, with padding as in [`RankedQuery`].
    discounts: Vec<f64>,
    /// Metrics look at this many of each query's top rows.
    n_ranks: usize,
    allreduce: AllReduce<'a>,
}

impl<'a> Queries<'a> {
    pub fn new(sample: &Sample<'a>, n_ranks: usize) -> Result<Self> {
        let Some(ids) = sample.queries.as_deref() else {
            return Err(invalid!("ranking needs qid, the query of each row"));
        };
        ensure!(
            sample.targets.iter().all(|target| (0.0..=MAX_RELEVANCE).contains(target)),
            "ranking needs y between 0 and {MAX_RELEVANCE}"
        );
        let mut rows: Vec<usize> = memory::collect(0..ids.len());
        parallel::sort_unstable_by_key(&mut rows, |&row| (ids[row], row));
        let by_query = rows.chunk_by(|&a, &b| ids[a] == ids[b]);
        let longest = by_query.clone().map(|rows| rows.len()).max().unwrap_or(0);
        let discounts: Vec<f64> =
            (0..longest + LANES).map(|rank| LN_2 / ln(rank as f64 + 2.0)).collect();
        let queries = parallel::map(by_query, |rows| Query::new(sample, rows, &discounts, n_ranks));
        Ok(Self { queries, discounts, n_ranks, allreduce: sample.allreduce() })
    }

    /// The mean NDCG.
    pub fn ndcg(&self, scores: &[f64]) -> f64 {
        self.mean_over_rankings(scores, &mut vec![(); self.queries.len()], |query, ranked, _| {
            ranked.ndcg(query, &self.discounts, self.n_ranks)
        })
    }

    pub fn mean_average_precision(&self, scores: &[f64]) -> f64 {
        self.mean_over_rankings(scores, &mut vec![(); self.queries.len()], |_, ranked, _| {
            ranked.average_precision(self.n_ranks)
        })
    }

    /// Ranks each query's rows, and calls `metric` with the ranking and that query's item of
    /// `outputs`. Gives the mean of the results, in which a query counts by its rows' mean weight.
    fn mean_over_rankings<T: Send>(
        &self,
        scores: &[f64],
        outputs: &mut [T],
        metric: impl Fn(&Query, &mut RankedQuery, &mut T) -> f64 + Sync,
    ) -> f64 {
        let tasks = self.queries.chunks(QUERIES_PER_TASK).zip(outputs.chunks_mut(QUERIES_PER_TASK));
        let by_task = parallel::map(tasks, |(queries, outputs)| {
            let mut ranked = RankedQuery::default();
            let mut weighted = Vec::with_capacity(queries.len());
            for (query, output) in queries.iter().zip(outputs) {
                ranked.rank(query, scores);
                weighted.push(metric(query, &mut ranked, output) * query.weight);
            }
            weighted
        });
        let weights: Vec<f64> = self.queries.iter().map(|query| query.weight).collect();
        let sums =
            self.allreduce.sums(vec![ExactSum::of(&by_task.concat()), ExactSum::of(&weights)]);
        sums[0].value() / sums[1].value()
    }
}

/// The LambdaMART loss. It has no value to differentiate, and reports `1 - NDCG`.
pub struct LambdaMart<'a> {
    queries: Queries<'a>,
    /// Each row's gradient and hessian, one query after another.
    lambdas: Vec<[f64; 2]>,
    /// Each row's position in `lambdas`.
    positions: Vec<u32>,
}

impl<'a> LambdaMart<'a> {
    pub fn new(sample: &Sample<'a>) -> Result<Self> {
        let queries = Queries::new(sample, REPORTED_RANKS)?;
        let mut positions = memory::zeroed(sample.n_local_rows());
        let rows = queries.queries.iter().flat_map(|query| &query.rows);
        for (&(row, _), position) in rows.zip(0..) {
            positions[row] = position;
        }
        Ok(Self { queries, lambdas: memory::zeroed(positions.len()), positions })
    }
}

impl Loss for LambdaMart<'_> {
    fn link(&self) -> Link {
        Link::Identity
    }

    /// A constant changes no order.
    fn baseline(&mut self) -> Result<Vec<f64>> {
        Ok(vec![0.0])
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        let Queries { queries, discounts, .. } = &self.queries;
        let mut rest = &mut self.lambdas[..];
        let mut by_query: Vec<_> =
            queries.iter().filter_map(|query| rest.split_off_mut(..query.rows.len())).collect();
        // One sort of each query serves both its lambdas and its NDCG.
        let ndcg =
            self.queries.mean_over_rankings(&scores.values, &mut by_query, |query, ranked, out| {
                vectorized!(simd => ranked.write_lambdas(simd, query, discounts, out));
                ranked.ndcg(query, discounts, REPORTED_RANKS)
            });
        Ok(1.0 - ndcg)
    }

    fn write_derivatives(
        &self,
        _: usize,
        rows: Range<usize>,
        _: &[f64],
        gradients: &mut [f64],
        hessians: &mut [f64],
    ) {
        let outputs = gradients.iter_mut().zip(hessians);
        for ((gradient, hessian), &position) in outputs.zip(&self.positions[rows]) {
            [*gradient, *hessian] = self.lambdas[position as usize];
        }
    }
}
