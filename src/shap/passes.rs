//! Takes a tree through the [`kernel`] in as many passes as its quadrature points need.

use super::kernel::{self, Contributions, MAX_POINTS, SplitState, TreeLanes};
use super::quadrature::{QuadraturePoint, gauss_legendre};
use super::traversal::Traversal;
use crate::numeric::simd::vectorized;
use crate::parallel::check_interrupt;
use std::collections::BTreeMap;

/// The number of rows that go through a tree together, one in each SIMD lane.
pub const TILE_ROWS: usize = 32;
/// A rule of `n` points is exact for a path with up to `2 n` distinct columns.
const COLUMNS_PER_POINT: usize = 2;
/// A tree with this many leaf values takes long enough to be worth a check for an interrupt.
const MIN_VALUES_TO_CHECK: usize = 256;

/// One thread's working memory, for `W` lanes.
pub struct Passes<const W: usize> {
    /// The quadrature rules that have been needed, by their number of points.
    rules: BTreeMap<usize, Vec<QuadraturePoint>>,
    path: Vec<SplitState<W>>,
}

impl<const W: usize> Passes<W> {
    pub fn new(max_depth: usize) -> Self {
        Self { rules: BTreeMap::new(), path: vec![SplitState::START; max_depth + 1] }
    }

    /// Adds the contributions of one tree.
    #[inline]
    pub fn add_tree<const OUTPUTS: usize>(
        &mut self,
        lanes: &TreeLanes<W, OUTPUTS>,
        contributions: &mut Contributions<W>,
    ) {
        let n_points = n_points(lanes.traversal);
        let rule = self.rules.entry(n_points).or_insert_with(|| gauss_legendre(n_points));
        for points in rule.chunks(MAX_POINTS) {
            if lanes.tree.values.len() >= MIN_VALUES_TO_CHECK {
                check_interrupt();
            }
            vectorized!(kernel::run(lanes, points, &mut self.path, contributions));
        }
    }
}

/// The number of quadrature points that is exact for a tree.
pub fn n_points(traversal: &Traversal) -> usize {
    traversal.max_path_columns.div_ceil(COLUMNS_PER_POINT)
}
