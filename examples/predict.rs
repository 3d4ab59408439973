//! Predicts one row: `predict MODEL VALUE...`. An empty value is missing.

use rboost::{Column, Meaning, Model, Table};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (path, texts) = arguments.split_first().ok_or("usage: predict MODEL VALUE...")?;
    let model = Model::load(path)?;

    // A column of text lists its distinct cells, and each row has a position among them.
    let first_cell: &[u8] = &[0];
    let columns = texts.iter().map(|text| Column {
        values: first_cell.into(),
        meaning: Meaning::Text(vec![text.as_str().into()]),
    });
    for prediction in model.predict(&Table::from_columns(columns.collect())?)? {
        println!("{prediction}");
    }
    Ok(())
}
