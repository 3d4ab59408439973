//! Finds a cell among a feature's categories, also if it has another type or spelling.
//!
//! An exact match always wins. Otherwise a cell is the one category that it is an [`Alias`] of.

use super::{Feature, Label, text};
use crate::parallel::check_interrupt;
use once_cell::race::OnceBox;
use std::collections::{HashMap, HashSet};
use unicode_normalization::UnicodeNormalization;

/// The code of a missing category.
pub(super) const MISSING: f64 = 0.0;
/// The code of a category that training never saw.
pub const UNSEEN_CODE: usize = 1;
/// The same, as a column is read.
pub(super) const UNSEEN: f64 = UNSEEN_CODE as f64;
/// The code of the schema's first category. The others follow in their order.
pub const FIRST_CATEGORY: usize = 2;

/// Another form in which a category may come.
#[derive(PartialEq, Eq, Hash)]
enum Alias {
    /// Its text, as [`fold`] gives it.
    Folded(String),
    /// The whole number that its text stands for.
    Whole(i128),
    /// The bits of the fraction that its text stands for.
    Fraction(u64),
    /// The bits of its fraction as a float32.
    Float32(u32),
    /// The bits of the seconds that its text stands for.
    Instant(u64),
    Duration(u64),
}

/// The categories that have one alias, by position. A third one would change nothing.
#[derive(Clone, Copy)]
enum Matches {
    One(usize),
    Several(usize, usize),
}

struct Aliases {
    matches: HashMap<Alias, Matches>,
    /// Whether any category is a number, or a text that stands for one.
    has_numbers: bool,
    /// Whether any of those is too large for a float to tell it from its neighbours.
    has_huge_integers: bool,
}

/// A feature's aliases. They are built when a cell first has no exact match, and then kept, so that
/// serving one row does not cost a pass over all categories.
#[derive(Default)]
pub(super) struct LazyAliases(OnceBox<Aliases>);

impl Clone for LazyAliases {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for LazyAliases {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl std::fmt::Debug for LazyAliases {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("..")
    }
}

impl Aliases {
    fn new(categories: &[Label]) -> Self {
        let mut aliases =
            Self { matches: HashMap::new(), has_numbers: false, has_huge_integers: false };
        for (position, category) in categories.iter().enumerate() {
            check_interrupt();
            let number = match category.text() {
                Some(cell) => aliases.add_text(cell, position),
                None => category.number().map(|_| category.clone()),
            };
            if let Some(Label::Float(fraction)) = number {
                aliases.add(Alias::Float32((fraction as f32).to_bits()), position);
            }
            aliases.has_numbers |= number.is_some();
            aliases.has_huge_integers |= number.is_some_and(|number| number.is_huge_integer());
        }
        aliases
    }

    /// Adds the aliases of a text, and returns the number that it stands for, if any.
    fn add_text(&mut self, cell: &str, position: usize) -> Option<Label> {
        self.add(Alias::Folded(fold(cell)), position);
        let number = text::parse_number(cell);
        if let Some(number) = &number {
            self.add(number_alias(number), position);
        } else if let Some(seconds) = text::parse_instant(cell) {
            self.add(Alias::Instant(seconds.to_bits()), position);
        } else if let Some(seconds) = text::parse_duration(cell) {
            self.add(Alias::Duration(seconds.to_bits()), position);
        }
        number
    }

    fn add(&mut self, alias: Alias, position: usize) {
        let add_to = |matches: &mut Matches| {
            if let Matches::One(first) = *matches {
                *matches = Matches::Several(first, position);
            }
        };
        self.matches.entry(alias).and_modify(add_to).or_insert(Matches::One(position));
    }
}

fn number_alias(number: &Label) -> Alias {
    match *number {
        Label::Int(whole) => Alias::Whole(whole),
        _ => Alias::Fraction(number.number().unwrap_or(f64::NAN).to_bits()),
    }
}

/// A name or a category without its letter case and outer padding, and with one form of spaces and accents.
pub(super) fn fold(text: &str) -> String {
    // Fixed-width exports pad with NUL, and macOS writes an accent as a character of its own.
    let trimmed = text.trim_matches(|letter: char| letter.is_whitespace() || letter == '\0');
    let spaced = Vec::from_iter(trimmed.split_whitespace()).join(" ");
    let folded: String = spaced.to_lowercase().nfc().collect();
    if !folded.starts_with(['(', '[']) {
        return folded;
    }
    // pandas prints the same interval as (0, 25] or as (0.0, 25.0].
    folded.replace(".0,", ",").replace(".0]", "]").replace(".0)", ")")
}

/// Why a cell cannot be read. Each reason completes a sentence that starts with the column.
pub(super) type Reason = String;

impl Feature {
    fn aliases(&self) -> &Aliases {
        self.aliases.0.get_or_init(|| Box::new(Aliases::new(self.categories())))
    }

    /// Whether a column of numbers can stand for its categories.
    pub(super) fn has_numeric_categories(&self) -> bool {
        self.categories().first().is_none_or(|first| first.number().is_some())
            || self.aliases().has_numbers
    }

    /// The code of a missing cell.
    pub(crate) fn missing_code(&self) -> f64 {
        let category = self.text_rules.category_for_missing.as_ref();
        category.and_then(|word| self.find_text(word)).unwrap_or(MISSING)
    }

    /// The code of a cell of text or of a number.
    pub(super) fn code(&self, cell: &Label) -> Result<f64, Reason> {
        match cell.text() {
            Some(cell) => self.code_of_text(cell),
            None if matches!(cell, Label::Bytes(_)) => Ok(self.find(cell).unwrap_or(UNSEEN)),
            None if cell.number().is_some_and(f64::is_nan) => Ok(self.missing_code()),
            None => self.code_of_number(&cell.canonical()),
        }
    }

    /// The code of a number that came as a float, and so may have been rounded.
    pub(super) fn code_of_float(&self, number: f64) -> Result<f64, Reason> {
        let cell = Label::Float(number);
        if number.abs() >= Label::MAX_EXACT_FLOAT && self.aliases().has_huge_integers {
            return Err(format!(
                "held categories beyond 2^53 in training, but now holds the float {cell}, which \
                 cannot tell them apart; pass them as integers or text"
            ));
        }
        self.code(&cell)
    }

    /// The code of a date or a duration, if the categories were such times as text.
    pub(super) fn code_of_time(&self, seconds: f64, is_instant: bool) -> Result<f64, Reason> {
        if seconds.is_nan() {
            return Ok(self.missing_code());
        }
        let alias = if is_instant { Alias::Instant } else { Alias::Duration };
        Ok(self.find_alias(&alias(seconds.to_bits()), "a time")?.unwrap_or(UNSEEN))
    }

    /// Whether any category is a date or a duration as text.
    pub(super) fn has_time_categories(&self) -> bool {
        let is_time = |alias: &Alias| matches!(alias, Alias::Instant(_) | Alias::Duration(_));
        self.aliases().matches.keys().any(is_time)
    }

    fn code_of_text(&self, cell: &str) -> Result<f64, Reason> {
        if let Some(code) = self.find_text(cell) {
            return Ok(code);
        }
        // Where several categories differ only in their case, case matters and the cell is new.
        if let Ok(Some(code)) = self.find_alias(&Alias::Folded(fold(cell)), cell) {
            return Ok(code);
        }
        if text::is_missing(cell) {
            return Ok(self.missing_code());
        }
        let number = text::parse_number(cell);
        if self.holds_text() || self.categories().is_empty() {
            // Two texts stay apart even if they stand for one number, as "01" and "1" do.
            return Ok(number.and_then(|number| self.find(&number)).unwrap_or(UNSEEN));
        }
        let reason = || format!("held numbers in training, but now holds {cell:?}");
        self.code_of_number(&number.ok_or_else(reason)?)
    }

    fn code_of_number(&self, number: &Label) -> Result<f64, Reason> {
        if let Some(number) = number.number().filter(|_| self.number_rules.changes_numbers()) {
            let number = self.number_rules.apply(number);
            let otherwise = if number.is_nan() { MISSING } else { UNSEEN };
            return Ok(self.find(&Label::Float(number).canonical()).unwrap_or(otherwise));
        }
        if let Some(code) = self.find(number) {
            return Ok(code);
        }
        if self.holds_text()
            && let Some(code) = self.find_alias(&number_alias(number), number)?
        {
            return Ok(code);
        }
        let &Label::Float(fraction) = number else { return Ok(UNSEEN) };
        let narrow = fraction as f32;
        // Either this cell or the training column may have been stored as float32.
        let code = if f64::from(narrow) == fraction {
            self.find_alias(&Alias::Float32(narrow.to_bits()), number)?
        } else {
            self.find(&Label::Float(narrow.into()))
        };
        Ok(code.unwrap_or(UNSEEN))
    }

    /// The code of exactly this category.
    pub(super) fn find(&self, category: &Label) -> Option<f64> {
        let position = self.categories().binary_search_by(|known| known.order(category)).ok()?;
        Some((FIRST_CATEGORY + position) as f64)
    }

    /// The code of exactly this text, which training may have held as bytes.
    fn find_text(&self, cell: &str) -> Option<f64> {
        self.find(&cell.into()).or_else(|| self.find(&Label::Bytes(cell.into())))
    }

    fn find_alias(
        &self,
        alias: &Alias,
        cell: impl std::fmt::Display,
    ) -> Result<Option<f64>, Reason> {
        match self.aliases().matches.get(alias) {
            None => Ok(None),
            Some(&Matches::One(position)) => Ok(Some((FIRST_CATEGORY + position) as f64)),
            Some(&Matches::Several(first, second)) => {
                let [first, second] = [first, second].map(|at| self.categories()[at].to_string());
                Err(format!(
                    "holds {cell}, which could be the category {first:?} or {second:?}; read the \
                     column with the type that it had in training"
                ))
            }
        }
    }

    /// Drops the texts that are not needed, and returns whether each category is kept. Any cell
    /// that matched a dropped text is then unseen, and every other cell matches as it did.
    pub(crate) fn keep_texts(&mut self, is_needed: impl Fn(usize) -> bool) -> Vec<bool> {
        let categories = self.categories();
        let for_missing = self.text_rules.category_for_missing.as_deref();
        // The folded form of each text that has no other alias, and does not stand for a missing value.
        let plain_text = |category: &Label| {
            check_interrupt();
            let cell = category.text().filter(|&cell| Some(cell) != for_missing)?;
            let folded = fold(cell);
            let is_plain = !text::is_missing(&folded)
                && text::parse_number(&folded).is_none()
                && text::parse_instant(cell).is_none()
                && text::parse_duration(cell).is_none();
            is_plain.then_some(folded)
        };
        let plain: Vec<Option<String>> = categories.iter().map(plain_text).collect();
        let mut kept: Vec<usize> =
            (0..categories.len()).filter(|&at| plain[at].is_none() || is_needed(at)).collect();
        if kept.iter().all(|&at| categories[at].number().is_some()) {
            // One text stays, so that the column still holds text.
            let texts = (0..categories.len()).filter(|&at| plain[at].is_some());
            kept.extend(texts.min_by_key(|&at| plain[at].as_ref().map(String::len)));
        }
        // A dropped text would match a kept one that differs from it only in case.
        let spellings: HashSet<String> =
            kept.iter().filter_map(|&at| categories[at].text()).map(fold).collect();
        let keeps = |folded: &Option<String>| folded.as_ref().is_none_or(|f| spellings.contains(f));
        let is_kept: Vec<bool> = plain.iter().map(keeps).collect();
        let remaining = categories.iter().zip(&is_kept).filter(|&(_, &is_kept)| is_kept);
        self.set_categories(remaining.map(|(category, _)| category.clone()).collect());
        is_kept
    }

    /// Its categories as text. A number is left out if one of the texts stands for it.
    pub(super) fn categories_as_text(&self) -> Result<Vec<Label>, Reason> {
        let (texts, numbers): (Vec<&Label>, Vec<&Label>) =
            self.categories().iter().partition(|category| category.number().is_none());
        let as_text = |label: &Label| label.text().map_or_else(|| label.clone(), Label::from);
        let mut categories: Vec<Label> = texts.into_iter().map(as_text).collect();
        for number in numbers {
            if self.find_alias(&number_alias(number), number)?.is_none() {
                categories.push(Label::Text(number.to_string()));
            }
        }
        Ok(categories)
    }
}
