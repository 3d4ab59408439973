//! Predicts one row: `predict MODEL VALUE...`. An empty value is missing.

use rboost::{Column, Meaning, Model, Table};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (path, texts) = arguments.split_first().ok_or("usage: predict MODEL VALUE...")?;
    let model = Model::load(path)?;

    let mut row = Vec::new();
    for (feature, text) in texts.iter().enumerate() {
        row.push(model.ensemble().schema.encode(feature, &text.as_str().into())?);
    }
    let columns =
        row.chunks(1).map(|value| Column { values: value.into(), meaning: Meaning::Encoded });
    for prediction in model.predict(&Table::from_columns(columns.collect())?)? {
        println!("{prediction}");
    }
    Ok(())
}
