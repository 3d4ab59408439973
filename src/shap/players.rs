//! The players among which TreeSHAP divides a score, and how their values reach the caller's columns.
//!
//! Each of the caller's columns is a player, and a feature that is derived from one column is that
//! column. The features that are derived from the same several columns are one further player,
//! whose value those columns share equally.

use crate::model::Ensemble;
use std::collections::BTreeMap;

pub struct Players {
    /// The player that each of the model's inputs belongs to.
    pub of_inputs: Vec<usize>,
    /// The first players are the caller's columns.
    n_columns: usize,
    /// The columns of each further player.
    teams: Vec<Vec<u32>>,
}

impl Players {
    pub fn new(ensemble: &Ensemble) -> Self {
        let n_columns = ensemble.schema.features.len();
        let mut teams = Vec::new();
        let mut numbers = BTreeMap::new();
        let mut player_of = |sources: &[u32]| {
            if let &[column] = sources {
                return column as usize;
            }
            let mut columns = sources.to_vec();
            columns.sort_unstable();
            *numbers.entry(columns).or_insert_with_key(|columns| {
                teams.push(columns.clone());
                n_columns + teams.len() - 1
            })
        };
        let inputs = ensemble.inputs.iter();
        let of_inputs = inputs.map(|input| player_of(input.sources(&ensemble.schema))).collect();
        Self { of_inputs, n_columns, teams }
    }

    pub fn count(&self) -> usize {
        self.n_columns + self.teams.len()
    }

    /// The columns that share a player's value.
    pub fn columns_of(&self, player: usize) -> Vec<u32> {
        let team = player.checked_sub(self.n_columns);
        team.map_or_else(|| vec![player as u32], |team| self.teams[team].clone())
    }

    /// Turns the players' values into the columns', which then lie at the start.
    pub fn share_values<const W: usize>(&self, values: &mut [[f64; W]]) {
        self.share(values, 0, 1);
    }

    /// The same for a square matrix of interactions, which is stored row after row.
    pub fn share_interactions<const W: usize>(&self, matrix: &mut [[f64; W]]) {
        let n_players = self.count();
        for row in 0..n_players {
            self.share(matrix, row * n_players, 1);
        }
        for column in 0..self.n_columns {
            self.share(matrix, column, n_players);
        }
        for row in 0..self.n_columns {
            let start = row * n_players;
            matrix.copy_within(start..start + self.n_columns, row * self.n_columns);
        }
    }

    /// Adds each further player's value to its columns'. The first player's is at `start`, and the
    /// others follow at distances of `stride`.
    fn share<const W: usize>(&self, values: &mut [[f64; W]], start: usize, stride: usize) {
        for (player, columns) in (self.n_columns..).zip(&self.teams) {
            let shares = values[start + player * stride].map(|value| value / columns.len() as f64);
            for &column in columns {
                let sums = values[start + column as usize * stride].iter_mut();
                sums.zip(shares).for_each(|(sum, share)| *sum += share);
            }
        }
    }
}
