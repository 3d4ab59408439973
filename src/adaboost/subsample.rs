//! Draws the rows that one weak learner sees, and weighs them for it.
//!
//! Each class gives a fixed number of rows. Its rows are cut into that many stretches, from a random
//! starting point, and one row is drawn from each. So a draw takes time for the drawn rows alone,
//! and each worker can tell which of its own rows are drawn.

use crate::data::Sample;
use crate::memory;
use crate::numeric::rng::RngKey;
use crate::params::{Auto, Params, Subsample, TreeClassWeight};

/// Rows of one class that follow each other among all workers' rows of that class.
struct ClassRun {
    class: usize,
    /// The number of the class's rows before these.
    first_position: usize,
    rows: Vec<u32>,
}

pub struct Subsampler {
    runs: Vec<ClassRun>,
    /// The number of rows in each class, on all workers.
    class_sizes: Vec<usize>,
    /// How many of them each draw takes.
    n_drawn: Vec<usize>,
    /// The factor on the weights of each class's drawn rows. The largest is 1.
    pub class_factors: Vec<f64>,
}

impl Subsampler {
    /// `None` if every learner sees all rows with their own weights.
    pub fn new(params: &Params, sample: &Sample, n_classes: usize) -> Option<Self> {
        if !params.draws_rows() && params.tree_class_weight.is_none() {
            return None;
        }
        let class_of = |row: usize| sample.targets[row] as usize;
        let counts = sample.ranks.prefix_counts(sample.allreduce(), n_classes, |rows, counts| {
            rows.for_each(|row| counts[class_of(row)] += 1);
        });
        let mut runs = Vec::new();
        for (rows, first_positions) in counts.partitions {
            let first_run = runs.len();
            for (class, first_position) in first_positions.into_iter().enumerate() {
                runs.push(ClassRun { class, first_position, rows: Vec::new() });
            }
            rows.for_each(|row| {
                memory::push(&mut runs[first_run + class_of(row)].rows, row as u32)
            });
        }
        runs.retain(|run| !run.rows.is_empty());

        let class_sizes = counts.totals;
        let smallest = class_sizes.iter().copied().filter(|&size| size > 0).min().unwrap_or(0);
        let n_to_draw = |&size: &usize| match params.subsample {
            Auto::Is(Subsample::Balanced) => smallest.min(size),
            _ => (params.row_share() * size as f64).ceil() as usize,
        };
        let n_drawn: Vec<usize> = class_sizes.iter().map(n_to_draw).collect();
        let class_factors = class_factors(params, &class_sizes, &n_drawn);
        Some(Self { runs, class_sizes, n_drawn, class_factors })
    }

    /// The number of rows in a draw, on all workers.
    pub fn n_rows(&self) -> usize {
        self.n_drawn.iter().sum()
    }

    /// This worker's rows of a draw, class after class.
    pub fn draw(&self, key: RngKey) -> Vec<u32> {
        let mut drawn = Vec::new();
        for run in &self.runs {
            self.draw_from(run, key.at(run.class), &mut drawn);
        }
        drawn
    }

    fn draw_from(&self, run: &ClassRun, key: RngKey, drawn: &mut Vec<u32>) {
        let size = self.class_sizes[run.class];
        let n_stretches = self.n_drawn[run.class];
        // The class's rows are moved up by a random shift, and the stretches go round a second time
        // to meet them. That gives each row the same chance, although stretches differ in length.
        let first = run.first_position + key.at(n_stretches).below(size);
        let last = first + run.rows.len() - 1;
        let stretch_near = |position: usize| position * n_stretches / size;
        let start_of = |stretch: usize| stretch * size / n_stretches;

        let mut start = start_of(stretch_near(first));
        for stretch in stretch_near(first)..=stretch_near(last + 1) {
            let end = start_of(stretch + 1);
            let in_first_lap = if stretch < n_stretches { stretch } else { stretch - n_stretches };
            let position = start + key.at(in_first_lap).below(end - start);
            if (first..=last).contains(&position) {
                memory::push(drawn, run.rows[position - first]);
            }
            start = end;
        }
    }
}

/// A drawn row stands for the rows of its class that are left out. A tree's own class weights apply
/// on top of that.
fn class_factors(params: &Params, class_sizes: &[usize], n_drawn: &[usize]) -> Vec<f64> {
    let factor = |class: usize| {
        let n_drawn = n_drawn[class].max(1) as f64;
        let tree_factor = match &params.tree_class_weight {
            Some(TreeClassWeight::Balanced) => 1.0 / n_drawn,
            Some(TreeClassWeight::Factors(factors)) => factors[class],
            None => 1.0,
        };
        class_sizes[class] as f64 / n_drawn * tree_factor
    };
    let factors: Vec<f64> = (0..class_sizes.len()).map(factor).collect();
    let largest = factors.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    factors.iter().map(|factor| factor / largest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Dataset, Table};
    use crate::numeric::rng::Purpose;
    use crate::params::Booster;

    const N_ROWS: usize = 110;
    const N_DRAWS: usize = 4000;

    #[test]
    fn each_class_gives_its_count_and_its_rows_have_one_chance() {
        // The classes have 100 and 10 rows, in three partitions.
        let targets: Vec<f64> = (0..N_ROWS).map(|row| f64::from(row % 11 == 0)).collect();
        let data = Dataset::new(Table::from_rows(&targets, 1).unwrap(), &targets);
        let whole = data.sample("", Default::default(), &[]).unwrap();
        let parts = data.sample("", Default::default(), &[(0, 5), (1, 64), (2, 41)]).unwrap();
        let cases = [
            (Subsample::Balanced, [10, 10]),
            (Subsample::Share(0.75), [75, 8]),
            (Subsample::Share(1e-9), [1, 1]),
        ];
        for (subsample, counts) in cases {
            let params = Params {
                subsample: Auto::Is(subsample),
                ..Params::new(Booster::AdaBoostClassifier)
            };
            let samplers = [&whole, &parts].map(|rows| Subsampler::new(&params, rows, 2).unwrap());
            let mut times_drawn = [0.0; N_ROWS];
            for key in (0..N_DRAWS).map(|draw| RngKey::new(0, Purpose::Rows).at(draw)) {
                let [mut rows, mut of_parts] = samplers.each_ref().map(|sampler| sampler.draw(key));
                rows.sort_unstable();
                of_parts.sort_unstable();
                assert_eq!(rows, of_parts);
                rows.dedup();
                let n_rare = rows.iter().filter(|&row| row % 11 == 0).count();
                assert_eq!([rows.len() - n_rare, n_rare], counts);
                rows.iter().for_each(|&row| times_drawn[row as usize] += 1.0);
            }
            for (&class, times) in targets.iter().zip(times_drawn) {
                let chance = counts[class as usize] as f64 / [100.0, 10.0][class as usize];
                assert!((times / N_DRAWS as f64 - chance).abs() < 0.03);
            }
        }
    }
}
