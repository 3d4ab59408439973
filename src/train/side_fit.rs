//! AdaBoost's temperature when there are no validation rows to fit it on.

use super::{FitOptions, Run, Trainer};
use crate::adaboost::Calibrator;
use crate::binning::{BinnedData, InputReader};
use crate::boost::StopRules;
use crate::data::Sample;
use crate::error::Result;
use crate::model::Ensemble;
use crate::model::Scores;
use crate::params::{Params, Scoring};
use crate::tree::RowPartition;

/// With fewer rows than this, none can be spared, and the training rows serve.
const FEWEST_ROWS: usize = 100;
/// Past this many rows, the side fit takes a tenth of them, and at least this many.
const ENOUGH_ROWS: usize = 10_000;

impl Trainer<'_> {
    /// Fits a side model without some rows and calibrates on those. The main model's trees stay as they are.
    pub(super) fn temperature_without_validation(
        &self,
        main: &Ensemble,
        all: &Sample,
    ) -> Result<f64> {
        let wanted = ENOUGH_ROWS.max(all.n_global_rows() / 10);
        let fewer = (all.n_global_rows() > wanted)
            .then(|| self.split_off(all, 1.0 - wanted as f64 / all.n_global_rows() as f64, (1, 0)))
            .flatten();
        let split = (all.n_global_rows() >= FEWEST_ROWS)
            .then(|| self.split_off(fewer.as_ref().map_or(all, |[kept, _]| kept), 0.2, (2, 0)))
            .flatten();
        if let Some([train, held]) = &split {
            let params = Params { scoring: Scoring::Loss, ..self.params.clone() };
            let side_trainer = Trainer { params: &params, options: FitOptions::default(), ..*self };
            let schedule = StopRules {
                n_rounds: Some(main.n_rounds()),
                deadline: self.deadline(1.0),
                ..StopRules::default()
            };
            let (side, scores) = side_trainer.run(Run {
                train,
                validation: Some(held),
                patience: None,
                blend: &[],
                schedule,
            })?;
            if side.n_rounds() > 0 {
                let say = |ensemble: &Ensemble| ensemble.round_weights.iter().sum::<f64>();
                return Ok(Calibrator::new(held).fit(&scores).0 * say(&side) / say(main));
            }
        }
        let columns = BinnedData::unbinned(InputReader::new(
            all,
            &main.schema,
            &main.inputs,
            self.interrupt,
        )?)?
        .matrix;
        let (mut rows, mut scores) = (
            RowPartition::new(all.n_local_rows()),
            Scores::new(&main.base, main.combine, all.n_local_rows(), None),
        );
        main.trees.iter().for_each(|tree| scores.add(tree, 1.0, rows.route(&columns, tree)));
        Ok(Calibrator::new(all).fit(&scores.values).0)
    }
}
