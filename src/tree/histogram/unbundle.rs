//! Turns the sums by code of a group's bundles into the sums by bin of their inputs.

use super::{CELLS_PER_BLOCK, Histogram};
use crate::binning::{Bundles, FeatureGroup, LANES, MAX_BUNDLE_INPUTS};

impl Histogram {
    /// Changes a histogram for [`FeatureGroup::to_build`] into one of the group itself.
    pub(super) fn unbundled(
        mut self,
        group: &FeatureGroup,
        n_rows: usize,
        n_planes: usize,
    ) -> Self {
        if let Some(bundles) = group.bundles_for(n_rows, n_planes) {
            self.unbundle(bundles, n_planes);
        }
        self
    }

    fn unbundle(&mut self, bundles: &Bundles, n_planes: usize) {
        let mut code_sums = [0; 256];
        for plane in 0..n_planes {
            let plane = self.plane_mut(plane);
            // No input's lane comes before that of its bundle's codes. So, going backwards, the lanes
            // that a bundle fills have been emptied already.
            for (index, bundle) in bundles.list.iter().enumerate().rev() {
                let code_lane = bundles.n_plain + index;
                let cells = &mut plane[code_lane / LANES].0[..bundle.bins_of_code.len()];
                for (sum, cell) in code_sums.iter_mut().zip(cells) {
                    *sum = std::mem::take(&mut cell[code_lane % LANES]);
                }
                let mut places = [0; MAX_BUNDLE_INPUTS];
                for (place, lane) in places.iter_mut().zip(&bundle.lanes) {
                    *place = lane / LANES * CELLS_PER_BLOCK * LANES + lane % LANES;
                }
                let add = ADD_BY_SIZE[bundle.lanes.len() - 1];
                add(bytemuck::cast_slice_mut(plane), &places, &bundle.bins_of_code, &code_sums);
            }
        }
    }
}

type AddCodes = fn(&mut [i64], &[usize; MAX_BUNDLE_INPUTS], &[[u8; MAX_BUNDLE_INPUTS]], &[i64]);

const ADD_BY_SIZE: [AddCodes; MAX_BUNDLE_INPUTS] = [
    add_codes::<1>,
    add_codes::<2>,
    add_codes::<3>,
    add_codes::<4>,
    add_codes::<5>,
    add_codes::<6>,
    add_codes::<7>,
    add_codes::<8>,
];

/// Adds each code's sum to its bin of each input. `places` says where the inputs' bins 0 are in the plane.
///
/// Neighbouring codes often share a bin, and an addition waits for the last one to the same bin. So the
/// inputs take turns.
fn add_codes<const N_INPUTS: usize>(
    plane: &mut [i64],
    places: &[usize; MAX_BUNDLE_INPUTS],
    bins_of_code: &[[u8; MAX_BUNDLE_INPUTS]],
    code_sums: &[i64],
) {
    for (bins, &code_sum) in bins_of_code.iter().zip(code_sums) {
        for input in 0..N_INPUTS {
            let sum = &mut plane[places[input] + usize::from(bins[input]) * LANES];
            *sum = sum.wrapping_add(code_sum);
        }
    }
}
