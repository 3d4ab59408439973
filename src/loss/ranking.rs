//! LambdaMART: pairs of a query's rows pull apart by the NDCG that swapping them would change.

use super::Loss;
use crate::data::Sample;
use crate::error::{Result, ensure, invalid};
use crate::model::Link;
use crate::model::Scores;
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::math::{exp, ln, order_key};
use crate::numeric::rng::{Purpose, RngKey};
use crate::numeric::simd::{inlined, vectorized};
use crate::parallel;
use crate::parallel::AllReduce;
use fearless_simd::{f64x4, prelude::*};
use std::f64::consts::LN_2;
use std::ops::Range;

/// NDCG is reported over this many top rows.
const REPORTED_RANKS: usize = 10;
/// A pair counts if one of its rows is among this many at the top, so cost grows with rows, not their square.
const TRAINED_RANKS: usize = 30;
const MAX_RELEVANCE: f64 = 31.0;
const LANES: usize = 4;
/// The queries in one task.
const BATCH: usize = 16;

fn discounted(gains: &[f64], discounts: &[f64], n_ranks: usize) -> f64 {
    gains.iter().zip(discounts).take(n_ranks).map(|(gain, discount)| gain * discount).sum()
}

struct Query {
    /// The rows and their gains, shuffled so that the order in which they came breaks no tie.
    rows: Vec<(usize, f64)>,
    /// The best possible DCG over the reported ranks, and over the trained ones.
    ideal: [f64; 2],
    weight: f64,
}

/// One query's rows from the highest score down. The floats have room for one more vector of [`LANES`].
#[derive(Default)]
struct Ranking {
    /// A key that falls as the score rises, and the position in the query.
    order: Vec<u128>,
    gains: Vec<f64>,
    /// The exponentials of the scores, so that a pair needs none of its own.
    strengths: Vec<f64>,
    /// 1 for a row and 0 for the room after them.
    present: Vec<f64>,
    gradients: Vec<f64>,
    hessians: Vec<f64>,
}

impl Ranking {
    fn rank(&mut self, query: &Query, scores: &[f64]) {
        self.order.clear();
        self.order.extend(
            query
                .rows
                .iter()
                .zip(0..)
                .map(|(row, at)| u128::from(!order_key(scores[row.0])) << 64 | at),
        );
        self.order.sort_unstable();
        for values in [
            &mut self.gains,
            &mut self.strengths,
            &mut self.present,
            &mut self.gradients,
            &mut self.hessians,
        ] {
            values.clear();
            values.resize(query.rows.len() + LANES, 0.0);
        }
        for (rank, &key) in self.order.iter().enumerate() {
            let (row, gain) = query.rows[key as u64 as usize];
            (self.gains[rank], self.strengths[rank], self.present[rank]) = (gain, scores[row], 1.0);
        }
    }

    /// 1 for a query with nothing relevant, which any order ranks perfectly.
    fn ndcg(&self, query: &Query, discounts: &[f64]) -> f64 {
        if query.ideal[0] > 0.0 {
            discounted(&self.gains, discounts, REPORTED_RANKS) / query.ideal[0]
        } else {
            1.0
        }
    }

    /// Each row's gradient and hessian, in the query's order.
    #[inline(always)]
    fn lambdas<S: Simd>(
        &mut self,
        simd: S,
        query: &Query,
        discounts: &[f64],
        out: &mut [[f64; 2]],
    ) {
        let (n_rows, zero) = (query.rows.len(), f64x4::splat(simd, 0.0));
        let centre = self.strengths[n_rows / 2];
        for strength in &mut self.strengths {
            *strength = exp((*strength - centre).clamp(-300.0, 300.0));
        }
        let mut total = zero;
        for upper in 0..n_rows.min(TRAINED_RANKS) {
            let (mut gradient, mut hessian) = (zero, zero);
            for lower in (upper + 1..n_rows).step_by(LANES) {
                let load = inlined(
                    #[inline(always)]
                    |values: &[f64]| f64x4::from_slice(simd, &values[lower..][..LANES]),
                );
                // Positive if the lower row is the better one.
                let at_stake = (load(&self.gains) - self.gains[upper])
                    * (zero + discounts[upper] - load(discounts))
                    * load(&self.present);
                let (strength, upper_strength) =
                    (load(&self.strengths), zero + self.strengths[upper]);
                let wrong = at_stake.simd_gt(0.0).select(upper_strength, strength)
                    / (strength + upper_strength);
                let pull = at_stake * wrong;
                let curvature = pull.abs() * (zero + 1.0 - wrong);
                (load(&self.gradients) - pull).store_slice(&mut self.gradients[lower..][..LANES]);
                (load(&self.hessians) + curvature)
                    .store_slice(&mut self.hessians[lower..][..LANES]);
                (gradient, hessian, total) =
                    (gradient + pull, hessian + curvature, total + pull.abs());
            }
            self.gradients[upper] += gradient.to_array().iter().sum::<f64>();
            self.hessians[upper] += hessian.to_array().iter().sum::<f64>();
        }
        let ideal = query.ideal[1].max(1e-100);
        let total = 2.0 * total.to_array().iter().sum::<f64>() / ideal;
        // Queries with many wrong pairs would otherwise drown the rest.
        let damping = if total > 1e-9 { ln(1.0 + total) / total } else { 1.0 } / LN_2 / ideal;
        for (rank, &key) in self.order.iter().enumerate() {
            out[key as u64 as usize] =
                [self.gradients[rank] * damping, self.hessians[rank] * damping];
        }
    }
}

/// A sample's rows by query. Those of one query need not be neighbours.
pub struct Queries<'a> {
    queries: Vec<Query>,
    /// The discount of each rank.
    discounts: Vec<f64>,
    allreduce: AllReduce<'a>,
}

impl<'a> Queries<'a> {
    pub fn new(sample: &Sample<'a>) -> Result<Self> {
        let ids = sample
            .queries
            .as_deref()
            .ok_or_else(|| invalid!("ranking needs qid, the query of each row"))?;
        ensure!(
            sample.targets.iter().all(|target| (0.0..=MAX_RELEVANCE).contains(target)),
            "ranking needs y between 0 and {MAX_RELEVANCE}"
        );
        let mut rows: Vec<usize> = (0..ids.len()).collect();
        rows.sort_by_key(|&row| ids[row]);
        let groups = rows.chunk_by(|&a, &b| ids[a] == ids[b]);
        let longest = groups.clone().map(<[_]>::len).max().unwrap_or(0);
        let discounts: Vec<f64> =
            (0..longest + LANES).map(|rank| LN_2 / ln(rank as f64 + 2.0)).collect();
        let query = |rows: &[usize]| {
            let mut rows: Vec<(usize, f64)> =
                rows.iter().map(|&row| (row, exp(sample.targets[row] * LN_2) - 1.0)).collect();
            (1..rows.len())
                .for_each(|at| rows.swap(at, RngKey::new(0, Purpose::Rows).at(at).below(at + 1)));
            let mut gains: Vec<f64> = rows.iter().map(|row| row.1).collect();
            gains.sort_by(|a, b| b.total_cmp(a));
            let ideal = [REPORTED_RANKS, TRAINED_RANKS]
                .map(|n_ranks| discounted(&gains, &discounts, n_ranks));
            let weight =
                rows.iter().map(|row| sample.weights.get(row.0)).sum::<f64>() / rows.len() as f64;
            Query { rows, ideal, weight }
        };
        Ok(Self { queries: groups.map(query).collect(), discounts, allreduce: sample.allreduce() })
    }

    /// The mean NDCG at 10, each query counting by the mean weight of its rows.
    pub fn ndcg(&self, scores: &[f64]) -> f64 {
        self.rank_all(scores, &mut vec![(); self.queries.len()], |_, _, _| {})
    }

    /// Like [`Queries::ndcg`], and hands each query's ranking to `visit` with an item of its own.
    fn rank_all<T: Send>(
        &self,
        scores: &[f64],
        items: &mut [T],
        visit: impl Fn(&Query, &mut Ranking, &mut T) + Sync,
    ) -> f64 {
        let found = parallel::map(
            self.queries.chunks(BATCH).zip(items.chunks_mut(BATCH)),
            |(queries, items)| {
                let mut ranking = Ranking::default();
                let of_query = |(query, item)| {
                    ranking.rank(query, scores);
                    visit(query, &mut ranking, item);
                    ranking.ndcg(query, &self.discounts)
                };
                queries.iter().zip(items).map(of_query).collect::<Vec<_>>()
            },
        );
        self.mean(found.into_iter().flatten())
    }

    fn mean(&self, values: impl Iterator<Item = f64>) -> f64 {
        let (terms, weights): (Vec<f64>, Vec<f64>) = self
            .queries
            .iter()
            .zip(values)
            .map(|(query, value)| (value * query.weight, query.weight))
            .unzip();
        let sums = self.allreduce.sums(vec![ExactSum::of(&terms), ExactSum::of(&weights)]);
        sums[0].value() / sums[1].value()
    }
}

pub struct LambdaMart<'a> {
    queries: Queries<'a>,
    /// Query after query.
    lambdas: Vec<[f64; 2]>,
    /// Each row's place among those.
    places: Vec<u32>,
}

impl<'a> LambdaMart<'a> {
    pub fn new(sample: &Sample<'a>) -> Result<Self> {
        let (queries, mut places) = (Queries::new(sample)?, vec![0; sample.n_local_rows()]);
        queries
            .queries
            .iter()
            .flat_map(|query| &query.rows)
            .zip(0..)
            .for_each(|(row, place)| places[row.0] = place);
        Ok(Self { queries, lambdas: vec![[0.0; 2]; sample.n_local_rows()], places })
    }
}

impl Loss for LambdaMart<'_> {
    fn link(&self) -> Link {
        Link::Identity
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        Ok(vec![0.0])
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        let (Queries { queries, discounts, .. }, mut rest) = (&self.queries, &mut self.lambdas[..]);
        let mut by_query: Vec<_> =
            queries.iter().filter_map(|query| rest.split_off_mut(..query.rows.len())).collect();
        let derive = |query: &Query, ranking: &mut Ranking, out: &mut &mut [[f64; 2]]| vectorized!(simd => ranking.lambdas(simd, query, discounts, out));
        Ok(1.0 - self.queries.rank_all(&scores.values, &mut by_query, derive))
    }

    fn derive(
        &self,
        _: usize,
        rows: Range<usize>,
        _: &[f64],
        gradients: &mut [f64],
        hessians: &mut [f64],
    ) {
        for ((gradient, hessian), &place) in
            gradients.iter_mut().zip(hessians).zip(&self.places[rows])
        {
            [*gradient, *hessian] = self.lambdas[place as usize];
        }
    }
}
