//! LambdaMART: pairs of a query's rows pull apart by the NDCG that swapping them would change.

use super::Loss;
use crate::collective::Collective;
use crate::data::Sample;
use crate::error::{Result, ensure, invalid};
use crate::math::{exp, ln, sigmoid};
use crate::model::Link;
use crate::predict::Scores;
use crate::rng::{Key, Purpose};
use crate::sum::Sum;
use crate::threads;
use std::f64::consts::LN_2;
use std::ops::Range;

/// NDCG is reported over this many top rows.
const REPORTED_RANKS: usize = 10;
/// A pair counts if one of its rows is among this many at the top, so cost grows with rows, not their square.
const TRAINED_RANKS: usize = 30;
const MAX_RELEVANCE: f64 = 31.0;

fn discount(rank: usize) -> f64 {
    LN_2 / ln(rank as f64 + 2.0)
}

fn discounted(gains: impl Iterator<Item = f64>, n_ranks: usize) -> f64 {
    gains.take(n_ranks).enumerate().map(|(rank, gain)| gain * discount(rank)).sum()
}

struct Query {
    /// The rows and their gains, shuffled so that the order in which they came breaks no tie.
    rows: Vec<(usize, f64)>,
    /// The best possible DCG over the reported ranks, and over the trained ones.
    ideal: [f64; 2],
    weight: f64,
}

impl Query {
    fn ranked(&self, scores: &[f64]) -> Vec<(usize, f64)> {
        let mut rows = self.rows.clone();
        rows.sort_by(|a, b| scores[b.0].total_cmp(&scores[a.0]));
        rows
    }

    /// 1 for a query with nothing relevant, which any order ranks perfectly.
    fn ndcg(&self, ranked: &[(usize, f64)]) -> f64 {
        if self.ideal[0] > 0.0 {
            discounted(ranked.iter().map(|row| row.1), REPORTED_RANKS) / self.ideal[0]
        } else {
            1.0
        }
    }

    /// Each ranked row's gradient and hessian.
    fn lambdas(&self, ranked: &[(usize, f64)], scores: &[f64]) -> Vec<[f64; 2]> {
        let (mut lambdas, mut total) = (vec![[0.0; 2]; ranked.len()], 0.0);
        let discounts: Vec<f64> = (0..ranked.len()).map(discount).collect();
        for upper in 0..ranked.len().min(TRAINED_RANKS) {
            for lower in
                (upper + 1..ranked.len()).filter(|&lower| ranked[lower].1 != ranked[upper].1)
            {
                let [better, worse] =
                    if ranked[upper].1 > ranked[lower].1 { [upper, lower] } else { [lower, upper] };
                let at_stake = (ranked[better].1 - ranked[worse].1)
                    * (discounts[upper] - discounts[lower])
                    / self.ideal[1];
                let wrong = sigmoid(scores[ranked[worse].0] - scores[ranked[better].0]);
                let (pull, curvature) = (at_stake * wrong, at_stake * wrong * (1.0 - wrong));
                lambdas[better] = [lambdas[better][0] - pull, lambdas[better][1] + curvature];
                lambdas[worse] = [lambdas[worse][0] + pull, lambdas[worse][1] + curvature];
                total += 2.0 * pull;
            }
        }
        // Queries with many wrong pairs would otherwise drown the rest.
        let damping = if total > 1e-9 { ln(1.0 + total) / LN_2 / total } else { 1.0 / LN_2 };
        lambdas.into_iter().map(|pair| pair.map(|part| part * damping)).collect()
    }
}

/// A sample's rows by query. Those of one query need not be neighbours.
pub struct Queries<'a>(Vec<Query>, Collective<'a>);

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
        let query = |rows: &[usize]| {
            let mut rows: Vec<(usize, f64)> =
                rows.iter().map(|&row| (row, exp(sample.targets[row] * LN_2) - 1.0)).collect();
            (1..rows.len())
                .for_each(|at| rows.swap(at, Key::new(0, Purpose::Rows).at(at).below(at + 1)));
            let mut gains: Vec<f64> = rows.iter().map(|row| row.1).collect();
            gains.sort_by(|a, b| b.total_cmp(a));
            let ideal = [REPORTED_RANKS, TRAINED_RANKS]
                .map(|n_ranks| discounted(gains.iter().copied(), n_ranks));
            let weight =
                rows.iter().map(|row| sample.weights.get(row.0)).sum::<f64>() / rows.len() as f64;
            Query { rows, ideal, weight }
        };
        Ok(Self(rows.chunk_by(|&a, &b| ids[a] == ids[b]).map(query).collect(), sample.collective()))
    }

    /// The mean NDCG at 10, each query counting by the mean weight of its rows.
    pub fn ndcg(&self, scores: &[f64]) -> f64 {
        self.mean(threads::map(&self.0, |query| query.ndcg(&query.ranked(scores))).into_iter())
    }

    fn mean(&self, values: impl Iterator<Item = f64>) -> f64 {
        let (terms, weights): (Vec<f64>, Vec<f64>) = self
            .0
            .iter()
            .zip(values)
            .map(|(query, value)| (value * query.weight, query.weight))
            .unzip();
        let sums = self.1.sums(vec![Sum::of(&terms), Sum::of(&weights)]);
        sums[0].value() / sums[1].value()
    }
}

pub struct LambdaMart<'a> {
    queries: Queries<'a>,
    lambdas: Vec<[f64; 2]>,
}

impl<'a> LambdaMart<'a> {
    pub fn new(sample: &Sample<'a>) -> Result<Self> {
        Ok(Self { queries: Queries::new(sample)?, lambdas: vec![[0.0; 2]; sample.len()] })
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
        let results = threads::map(&self.queries.0, |query| {
            let ranked = query.ranked(&scores.values);
            (query.ndcg(&ranked), query.lambdas(&ranked, &scores.values), ranked)
        });
        for (_, lambdas, ranked) in &results {
            ranked.iter().zip(lambdas).for_each(|(row, &lambda)| self.lambdas[row.0] = lambda);
        }
        Ok(1.0 - self.queries.mean(results.iter().map(|result| result.0)))
    }

    fn derive(
        &self,
        _: usize,
        rows: Range<usize>,
        _: &[f64],
        gradients: &mut [f64],
        hessians: &mut [f64],
    ) {
        for ((gradient, hessian), lambda) in
            gradients.iter_mut().zip(hessians).zip(&self.lambdas[rows])
        {
            [*gradient, *hessian] = *lambda;
        }
    }
}
