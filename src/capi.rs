//! The C API for prediction, which `include/rboost.h` documents. No panic crosses it.
//!
//! A pointer that may be NULL is taken as an `Option` of a reference, which has the same layout.
#![allow(unsafe_code)]

use crate::error::{ensure, invalid};
use crate::memory;
use crate::{
    Column, Error, Feature, Kind, Label, Meaning, Model, Output, PredictOptions, Result, Strided,
    Table,
};
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

// The header's `enum rboost_status`.
const STATUS_OK: c_int = 0;
const STATUS_INVALID: c_int = 1;
const STATUS_IO: c_int = 2;
const STATUS_INTERNAL: c_int = 3;
const STATUS_OUT_OF_MEMORY: c_int = 4;

/// The header's `enum rboost_output`, in its order.
const OUTPUTS: [Output; 3] = [Output::Value, Output::Raw, Output::Class];

/// The header's `rboost_model`: a model, and its names as C strings that live as long as it does.
pub struct ModelHandle {
    model: Model,
    feature_names: Vec<Option<CString>>,
    class_names: Vec<CString>,
}

impl ModelHandle {
    fn new(model: Model) -> Self {
        let ensemble = model.ensemble();
        let name_of = |feature: &Feature| feature.name.as_deref().map(c_string);
        let feature_names = ensemble.schema.features.iter().map(name_of).collect();
        let class_names =
            ensemble.classes.iter().map(|label| c_string(&label.to_string())).collect();
        Self { model, feature_names, class_names }
    }

    fn features(&self) -> &[Feature] {
        &self.model.ensemble().schema.features
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// A C string cannot hold a NUL, so each one becomes the Unicode replacement character.
fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// Runs a call and returns its status. The text of an error or a panic becomes the last error.
fn status_of(call: impl FnOnce() -> Result<()>) -> c_int {
    let (status, message) = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => return STATUS_OK,
        Ok(Err(error @ Error::Io(_))) => (STATUS_IO, error.to_string()),
        Ok(Err(error @ Error::OutOfMemory { .. })) => (STATUS_OUT_OF_MEMORY, error.to_string()),
        Ok(Err(error)) => (STATUS_INVALID, error.to_string()),
        Err(_) => (STATUS_INTERNAL, "rboost failed inside; please report this".to_owned()),
    };
    LAST_ERROR.set(c_string(&message));
    status
}

fn non_null<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| invalid!("{name} is NULL"))
}

fn output_of(code: c_int) -> Option<Output> {
    OUTPUTS.get(code as usize).copied()
}

/// Borrows the argument called `name` as text.
///
/// # Safety
/// `text` is NULL or a C string that outlives `'a`.
unsafe fn borrow_str<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    ensure!(!text.is_null(), "{name} is NULL");
    // SAFETY: it is not NULL, and the caller guarantees the rest.
    let text = unsafe { CStr::from_ptr(text) };
    text.to_str().map_err(|_| invalid!("{name} is not UTF-8"))
}

/// Borrows the argument called `name` as a slice.
///
/// # Safety
/// `items` is NULL or points to `n_rows * width` items that outlive `'a`.
unsafe fn borrow_slice<'a, T>(
    items: *const T,
    n_rows: usize,
    width: usize,
    name: &str,
) -> Result<&'a [T]> {
    let len = n_rows.saturating_mul(width);
    let max_len = isize::MAX as usize / size_of::<T>();
    ensure!(
        !items.is_null() && items.is_aligned() && len <= max_len,
        "{name} is NULL, misaligned or too long"
    );
    // SAFETY: the pointer and the length were checked, and the caller guarantees the memory.
    Ok(unsafe { std::slice::from_raw_parts(items, len) })
}

/// Gives a loaded model to the caller, who owns it until `rboost_free`.
fn hand_over(model: Result<Model>, out: Option<&mut *mut ModelHandle>) -> Result<()> {
    let out = non_null(out, "out")?;
    *out = Box::into_raw(Box::new(ModelHandle::new(model?)));
    Ok(())
}

/// A column of text, with a cell for each row that has one.
struct TextColumn {
    cells: Vec<Label>,
    /// Each row's position among the cells, or -1 if it is missing.
    positions: Vec<i64>,
}

/// Copies the text of each feature that holds text, from a row-major matrix of C strings.
///
/// # Safety
/// Each of those features' items is NULL or a C string.
unsafe fn text_columns(
    texts: &[*const c_char],
    features: &[Feature],
) -> Result<Vec<Option<TextColumn>>> {
    let of_feature = |position: usize| {
        let mut column = TextColumn { cells: Vec::new(), positions: Vec::new() };
        for &text in texts.iter().skip(position).step_by(features.len()) {
            let cell_position = if text.is_null() { -1 } else { column.cells.len() as i64 };
            memory::push(&mut column.positions, cell_position);
            if !text.is_null() {
                // SAFETY: the caller guarantees that it is a C string.
                let cell = unsafe { borrow_str(text, "a cell of texts") }?;
                memory::push(&mut column.cells, cell.into());
            }
        }
        Ok(column)
    };
    let if_text = |at: usize| features[at].holds_text().then(|| of_feature(at)).transpose();
    (0..features.len()).map(if_text).collect()
}

/// Views a row-major matrix as a table. The features that have a column among the `texts` come from
/// there, and other categories from `rboost_encode_category`.
fn table_of<'a>(
    values: &'a [f64],
    texts: &'a mut [Option<TextColumn>],
    features: &[Feature],
) -> Result<Table<'a>> {
    let n_columns = features.len();
    if features.iter().all(|feature| feature.kind == Kind::Number) {
        return Table::from_rows(values, n_columns);
    }
    let matrix = Strided::from(values);
    let encoded = |position: usize| {
        let first = position * size_of::<f64>();
        let stride = matrix.stride * n_columns as isize;
        Column {
            values: Strided { first, stride, len: values.len() / n_columns, ..matrix },
            meaning: Meaning::Encoded,
        }
    };
    let mut columns: Vec<Column> = (0..n_columns).map(encoded).collect();
    for (column, text) in columns.iter_mut().zip(texts) {
        if let Some(TextColumn { cells, positions }) = text {
            let meaning = Meaning::Text(std::mem::take(cells));
            *column = Column { values: Strided::from(&positions[..]), meaning };
        }
    }
    Table::from_columns(columns)
}

#[unsafe(no_mangle)]
extern "C" fn rboost_last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rboost_load(path: *const c_char, out: Option<&mut *mut ModelHandle>) -> c_int {
    status_of(|| {
        // SAFETY: the header asks for a C string.
        let path = unsafe { borrow_str(path, "path") }?;
        hand_over(Model::load(path), out)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rboost_from_bytes(
    bytes: *const u8,
    len: usize,
    out: Option<&mut *mut ModelHandle>,
) -> c_int {
    status_of(|| {
        // SAFETY: the header asks for `len` bytes.
        let bytes = unsafe { borrow_slice(bytes, len, 1, "bytes") }?;
        hand_over(Model::from_bytes(bytes), out)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rboost_free(handle: Option<Box<ModelHandle>>) {
    drop(handle);
}

#[unsafe(no_mangle)]
extern "C" fn rboost_n_features(handle: Option<&ModelHandle>) -> usize {
    handle.map_or(0, |handle| handle.feature_names.len())
}

#[unsafe(no_mangle)]
extern "C" fn rboost_n_classes(handle: Option<&ModelHandle>) -> usize {
    handle.map_or(0, |handle| handle.class_names.len())
}

#[unsafe(no_mangle)]
extern "C" fn rboost_width(handle: Option<&ModelHandle>, output: c_int) -> usize {
    match (handle, output_of(output)) {
        (Some(handle), Some(output)) => handle.model.width(output),
        _ => 0,
    }
}

#[unsafe(no_mangle)]
extern "C" fn rboost_feature_name(handle: Option<&ModelHandle>, feature: usize) -> *const c_char {
    let name = handle.and_then(|handle| handle.feature_names.get(feature)?.as_ref());
    name.map_or(ptr::null(), |name| name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn rboost_class_name(handle: Option<&ModelHandle>, class: usize) -> *const c_char {
    let name = handle.and_then(|handle| handle.class_names.get(class));
    name.map_or(ptr::null(), |name| name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn rboost_is_text(handle: Option<&ModelHandle>, feature: usize) -> bool {
    handle.and_then(|handle| handle.features().get(feature)).is_some_and(Feature::holds_text)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rboost_encode_category(
    handle: Option<&ModelHandle>,
    feature: usize,
    category: *const c_char,
    out: Option<&mut f64>,
) -> c_int {
    status_of(|| {
        let schema = &non_null(handle, "model")?.model.ensemble().schema;
        // SAFETY: the header asks for a C string.
        let category = unsafe { borrow_str(category, "category") }?;
        *non_null(out, "out")? = schema.encode(feature, &Label::from(category))?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rboost_predict(
    handle: Option<&ModelHandle>,
    rows: *const f64,
    n_rows: usize,
    offset: *const f64,
    output: c_int,
    n_threads: c_int,
    out: *mut f64,
) -> c_int {
    // SAFETY: the header asks the same of both functions' arguments.
    unsafe {
        rboost_predict_text(handle, rows, ptr::null(), n_rows, offset, output, n_threads, out)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rboost_predict_text(
    handle: Option<&ModelHandle>,
    rows: *const f64,
    texts: *const *const c_char,
    n_rows: usize,
    offset: *const f64,
    output: c_int,
    n_threads: c_int,
    out: *mut f64,
) -> c_int {
    status_of(|| {
        let handle = non_null(handle, "model")?;
        let model = &handle.model;
        let output = output_of(output).ok_or_else(|| invalid!("output {output} is unknown"))?;
        ensure!(!out.is_null() && out.is_aligned(), "out is NULL or misaligned");
        // SAFETY: the header asks for `n_rows` rows of features.
        let values = unsafe { borrow_slice(rows, n_rows, handle.features().len(), "rows") }?;
        let offset = if offset.is_null() {
            None
        } else {
            // SAFETY: the header asks for `n_rows` rows of raw scores.
            Some(unsafe { borrow_slice(offset, n_rows, model.width(Output::Raw), "offset") }?)
        };

        let features = handle.features();
        let mut texts = if texts.is_null() {
            Vec::new()
        } else {
            // SAFETY: the header asks for `n_rows` rows of pointers, and for C strings among them.
            unsafe {
                text_columns(borrow_slice(texts, n_rows, features.len(), "texts")?, features)
            }?
        };

        let table = table_of(values, &mut texts, features)?;
        let n_jobs = (n_threads != 0).then_some(n_threads.into());
        let results =
            model.compute(&table, output, PredictOptions { offset, n_jobs, poll: None })?;
        // SAFETY: the header asks for room for `n_rows` rows of this output, as `results` has.
        unsafe { out.copy_from_nonoverlapping(results.as_ptr(), results.len()) };
        Ok(())
    })
}
