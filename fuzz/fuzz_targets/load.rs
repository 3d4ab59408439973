//! Loads any bytes with the checksum made valid, and predicts with whatever loads.
#![no_main]

use rboost::{Column, Meaning, Model, Output, PredictOptions, Stages, Table};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let mut bytes = file[..file.len().saturating_sub(4)].to_vec();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    let Ok(model) = Model::from_bytes(&bytes) else { return };
    let ensemble = model.ensemble();
    let values =
        [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -1.0, 0.0, 0.5, 1.0, 2.0, 7.0, 1e9].repeat(2);
    // One row is walked, and twenty take the vector engine.
    for n_rows in [1, 20] {
        let column = Column { values: values[..n_rows].into(), meaning: Meaning::Encoded };
        let table = Table::from_columns(vec![column; ensemble.schema.features.len()]).unwrap();
        let options = PredictOptions { n_jobs: Some(1), ..PredictOptions::default() };
        for output in [Output::Value, Output::Decision, Output::Class] {
            let _ = model.compute(&table, output, options);
        }
        model.leaves(&table, 0..ensemble.trees.len(), options).unwrap();
        Stages::default().next(&model, &table, Output::Raw, options).unwrap();
    }
    ensemble.feature_importances();
});
