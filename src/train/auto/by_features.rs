//! Schemas and bins in two versions: without and with the promising derived features.

use super::recipes::Recipe;
use crate::data::{Sample, Schema};
use crate::error::Result;
use crate::train::derive::{Found, schema_with};

/// The narrow version's columns and inputs are the first of the wide one's, with the same bins. So
/// trees that grew on either can be blended, and can send the wide version's rows to their leaves.
pub struct ByFeatures<T> {
    /// With only the features that a search has confirmed.
    pub narrow: T,
    /// With the promising ones too, if there are any.
    pub wide: Option<T>,
}

impl<T> ByFeatures<T> {
    /// The version that a recipe uses.
    pub fn of(&self, recipe: &Recipe) -> &T {
        self.wide.as_ref().filter(|_| recipe.uses_promising).unwrap_or(&self.narrow)
    }

    pub fn try_map<'a, R>(&'a self, make: impl Fn(&'a T) -> Result<R>) -> Result<ByFeatures<R>> {
        let narrow = make(&self.narrow)?;
        Ok(ByFeatures { narrow, wide: self.wide.as_ref().map(make).transpose()? })
    }
}

impl ByFeatures<Schema> {
    /// The schemas with the features that a search has found, whose tables come from these rows.
    pub fn schemas(found: &Found, schema: &Schema, rows: &Sample) -> Result<Self> {
        let narrow = schema_with(schema, &found.confirmed, rows)?;
        let wide = found.has_promising().then(|| schema_with(schema, &found.all(), rows));
        Ok(Self { narrow, wide: wide.transpose()? })
    }
}
