//! Loads any bytes as a model of each format, and then uses whatever loads in every way.
#![no_main]

use rboost::{
    Column, Derived, Explainer, Meaning, Model, Output, Params, PredictOptions, Stages, Table,
};

const SIGNATURE: &[u8] = b"\x89RBOOST\n";
const HEADER_LEN: usize = SIGNATURE.len() + size_of::<u32>();
const CHECKSUM_LEN: usize = size_of::<u32>();
const VERSIONS: [u32; 2] = [1, 2];

/// One row takes the single-row paths, and twenty take the vectorized ones.
const ROW_COUNTS: [usize; 2] = [1, 20];
const VALUES: [f64; 10] =
    [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -1.0, 0.0, 0.5, 1.0, 2.0, 7.0, 1e9];
/// A small, valid model can have huge SHAP results, which would only trip the memory limit.
const MAX_SHAP_VALUES: usize = 1 << 16;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    // Bytes as they come exercise the checks of the frame.
    let _ = Model::from_bytes(file);

    let Some(body) = file.get(HEADER_LEN..file.len().saturating_sub(CHECKSUM_LEN)) else { return };
    for version in VERSIONS {
        if let Ok(model) = Model::from_bytes(&framed(version, body)) {
            exercise(&model);
        }
    }
});

/// A file with a valid header and checksum, so that mutations of the body reach the decoders.
fn framed(version: u32, body: &[u8]) -> Vec<u8> {
    let mut bytes = [SIGNATURE, &version.to_le_bytes(), body].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn exercise(model: &Model) {
    let ensemble = model.ensemble();
    ensemble.feature_importances();
    let _ = Params::from_stored(&ensemble.record.params);

    let saved = ensemble.to_bytes();
    let reloaded = Model::from_bytes(&saved).expect("what is written can be read");
    assert_eq!(reloaded.ensemble().to_bytes(), saved);

    // A model that predicts a median has no SHAP values.
    let explainer = Explainer::new(model).ok();
    let n_features = ensemble.schema.features.len();
    let options = PredictOptions { n_jobs: Some(1), ..PredictOptions::default() };
    for n_rows in ROW_COUNTS {
        let values: Vec<f64> = VALUES.into_iter().cycle().take(n_rows).collect();
        let column = Column { values: values[..].into(), meaning: Meaning::Encoded };
        let mut columns = vec![column; n_features];
        for derived in &ensemble.schema.derived {
            if let Derived::Word { column, word } = derived {
                columns[*column as usize].meaning = Meaning::Text(vec![word.as_str().into()]);
            }
        }
        let table = Table::from_columns(columns).unwrap();
        if ensemble.schema.read(&table).is_err() {
            // A word may be ambiguous among the model's categories.
            continue;
        }
        predict(model, &table, options);

        let Some(explainer) = &explainer else { continue };
        explainer.expected_values();
        let n_values = n_rows * n_features * ensemble.n_outputs();
        if n_values <= MAX_SHAP_VALUES {
            explainer.values(&table, options).unwrap();
        }
        if n_values * n_features <= MAX_SHAP_VALUES {
            explainer.interactions(&table, options).unwrap();
        }
    }
}

fn predict(model: &Model, table: &Table, options: PredictOptions) {
    let ensemble = model.ensemble();
    model.compute(table, Output::Value, options).unwrap();
    model.compute(table, Output::Decision, options).unwrap();
    if !ensemble.classes.is_empty() {
        model.compute(table, Output::Class, options).unwrap();
    }
    model.leaves(table, 0..ensemble.trees.len(), options).unwrap();
    Stages::default().next(model, table, Output::Raw, options).unwrap();
}
