//! Format 2, which is written. Its body is a list of tagged parts, each required or optional.
//!
//! The format grows in two ways, neither of which needs a new version:
//!
//! - **A new field is a new part.** Add a line to [`write()`] and one to [`read`]. If predictions
//!   depend on it, it is required, and is written only for models that use it, so that older
//!   readers still open all others. Reading supplies the value that holds when it is absent.
//! - **A new kind of link, column, input or split is a new variant** at the end of its stored enum.
//!
//! A released part never changes in any other way.

mod derived;
mod parts;
mod stored;

use super::{convert_all, damaged};
use crate::data::{Feature, NumberRules, Schema};
use crate::error::Result;
use crate::model::{Ensemble, Record};
use derived::DerivedV2;
use parts::{PartReader, PartWriter};
use stored::{
    BaselineHazardV2, CombineV2, FeatureV2, HistoryV2, InputV2, LabelV2, LinkV2, NumberRulesV2,
    StopReasonV2, TreeV2,
};

/// Appends the body to `bytes`.
pub fn write(ensemble: &Ensemble, bytes: &mut Vec<u8>) {
    // Naming every field makes it a compile error to add one and forget it here.
    let Ensemble {
        schema,
        classes,
        inputs,
        base,
        trees,
        round_weights,
        combine,
        link,
        baseline_hazard,
        record,
    } = ensemble;
    let Schema { features, derived } = schema;
    let Record { params, annotations, recipes, history, full_history, restarts, stop_reason } =
        record;

    let mut parts = PartWriter::new(bytes);
    parts.required("features", &store_all::<_, FeatureV2>(features));
    let number_rules = store_number_rules(features);
    if !number_rules.is_empty() {
        parts.required("number_rules", &number_rules);
    }
    if !derived.is_empty() {
        parts.required("derived", &store_all::<_, DerivedV2>(derived));
    }
    parts.required("classes", &store_all::<_, LabelV2>(classes));
    parts.required("inputs", &store_all::<_, InputV2>(inputs));
    parts.required("base", base);
    parts.required("trees", &store_all::<_, TreeV2>(trees));
    parts.required("round_weights", round_weights);
    parts.required("combine", &CombineV2::from(*combine));
    parts.required("link", &LinkV2::from(link.clone()));
    if let Some(baseline) = baseline_hazard {
        parts.required("baseline_hazard", &Some(BaselineHazardV2::from(baseline.clone())));
    }

    parts.optional("params", params);
    parts.optional("annotations", annotations);
    parts.optional("recipes", recipes);
    parts.optional("history", history);
    if !full_history.is_empty() {
        parts.optional("full_history", full_history);
    }
    parts.optional("restarts", restarts);
    parts.optional("stop_reason", &StopReasonV2::from(*stop_reason));
}

/// Decodes a body.
pub fn read(body: &[u8]) -> Result<Ensemble> {
    let mut parts = PartReader::new(body)?;
    let features = parts.take::<Vec<FeatureV2>>("features");
    let number_rules = parts.take_or_default::<Vec<NumberRulesV2>>("number_rules");
    let derived = parts.take_or_default::<Vec<DerivedV2>>("derived");
    let classes = parts.take::<Vec<LabelV2>>("classes");
    let inputs = parts.take::<Vec<InputV2>>("inputs");
    let base = parts.take::<Vec<f64>>("base");
    let trees = parts.take::<Vec<TreeV2>>("trees");
    let round_weights = parts.take::<Vec<f64>>("round_weights");
    let combine = parts.take::<CombineV2>("combine");
    let link = parts.take::<LinkV2>("link");
    let baseline_hazard = parts.take_or_default::<Option<BaselineHazardV2>>("baseline_hazard");
    let record = Record {
        params: parts.take_or_default::<String>("params")?,
        annotations: parts.take_or_default::<String>("annotations")?,
        recipes: parts.take_or_default::<String>("recipes")?,
        history: parts.take_or_default::<HistoryV2>("history")?,
        full_history: parts.take_or_default::<HistoryV2>("full_history")?,
        restarts: parts.take_or_default::<Vec<u32>>("restarts")?,
        stop_reason: parts.take_or_default::<StopReasonV2>("stop_reason")?.into(),
    };
    // An unknown required part is reported before a missing one, which it may have replaced.
    parts.finish()?;
    let mut features: Vec<Feature> = convert_all(features?);
    for rules in number_rules? {
        let feature = features.get_mut(rules.column as usize);
        feature.ok_or_else(|| damaged("rules for an unknown column"))?.number_rules = rules.into();
    }
    Ok(Ensemble {
        schema: Schema { features, derived: convert_all(derived?) },
        classes: convert_all(classes?),
        inputs: convert_all(inputs?),
        base: base?,
        trees: convert_all(trees?),
        round_weights: round_weights?,
        combine: combine?.into(),
        link: link?.into(),
        baseline_hazard: baseline_hazard?.map(Into::into),
        record,
    })
}

/// The stored form of each item, which borrows the item's text and numbers.
fn store_all<'a, A, B: From<&'a A>>(items: &'a [A]) -> Vec<B> {
    items.iter().map(B::from).collect()
}

fn store_number_rules(features: &[Feature]) -> Vec<NumberRulesV2> {
    let all = (0..).zip(features.iter().map(|feature| feature.number_rules));
    let unusual = all.filter(|(_, rules)| *rules != NumberRules::default());
    unusual.map(|(column, rules)| NumberRulesV2::new(column, rules)).collect()
}
