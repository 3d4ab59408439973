//! The C API, which `include/rboost.h` documents. No panic crosses it.
#![allow(unsafe_code)]

use crate::error::{ensure, invalid};
use crate::{
    Column, Error, Kind, Label, Meaning, Model, Output, PredictOptions, Result, Strided, Table,
};
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

const OK: c_int = 0;
const INVALID: c_int = 1;
const IO: c_int = 2;
const INTERNAL: c_int = 3;

/// A model, and its names as C strings.
pub struct Handle {
    model: Model,
    feature_names: Vec<Option<CString>>,
    class_names: Vec<CString>,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

fn guarded(call: impl FnOnce() -> Result<()>) -> c_int {
    let (status, message) = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => return OK,
        Ok(Err(error)) => {
            (if matches!(error, Error::Io(_)) { IO } else { INVALID }, error.to_string())
        }
        Err(_) => (INTERNAL, "rboost failed inside; please report this".to_owned()),
    };
    LAST_ERROR.set(c_string(&message));
    status
}

fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| invalid!("{name} is NULL"))
}

/// # Safety
/// `text` is NULL or a C string that outlives `'a`.
unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    ensure!(!text.is_null(), "{name} is NULL");
    // SAFETY: it is not NULL, and the caller vouches for the rest.
    unsafe { CStr::from_ptr(text) }.to_str().map_err(|_| invalid!("{name} is not UTF-8"))
}

/// # Safety
/// `items` is NULL or points to `rows * width` items that outlive `'a`.
unsafe fn slice<'a, T>(items: *const T, rows: usize, width: usize, name: &str) -> Result<&'a [T]> {
    let len = rows.checked_mul(width).filter(|&len| len <= isize::MAX as usize / size_of::<T>());
    ensure!(
        !items.is_null() && items.is_aligned() && len.is_some(),
        "{name} is NULL, misaligned or too long"
    );
    // SAFETY: the pointer and length were checked, and the caller vouches for the memory.
    Ok(unsafe { std::slice::from_raw_parts(items, len.unwrap_or(0)) })
}

fn open(model: Result<Model>, out: Option<&mut *mut Handle>) -> Result<()> {
    let (out, model) = (required(out, "out")?, model?);
    let feature_names = model
        .ensemble()
        .schema
        .features
        .iter()
        .map(|feature| feature.name.as_deref().map(c_string))
        .collect();
    let class_names =
        model.ensemble().classes.iter().map(|label| c_string(&label.to_string())).collect();
    *out = Box::into_raw(Box::new(Handle { model, feature_names, class_names }));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn rboost_last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rboost_load(path: *const c_char, out: Option<&mut *mut Handle>) -> c_int {
    // SAFETY: the header asks for a C string.
    guarded(|| open(Model::load(unsafe { text(path, "path") }?), out))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rboost_from_bytes(
    bytes: *const u8,
    len: usize,
    out: Option<&mut *mut Handle>,
) -> c_int {
    // SAFETY: the header asks for `len` bytes.
    guarded(|| open(Model::from_bytes(unsafe { slice(bytes, len, 1, "bytes") }?), out))
}

#[unsafe(no_mangle)]
extern "C" fn rboost_free(_handle: Option<Box<Handle>>) {}

#[unsafe(no_mangle)]
extern "C" fn rboost_n_features(handle: Option<&Handle>) -> usize {
    handle.map_or(0, |handle| handle.feature_names.len())
}

#[unsafe(no_mangle)]
extern "C" fn rboost_n_classes(handle: Option<&Handle>) -> usize {
    handle.map_or(0, |handle| handle.class_names.len())
}

fn output_of(code: c_int) -> Option<Output> {
    [Output::Value, Output::Raw, Output::Class].get(code as usize).copied()
}

#[unsafe(no_mangle)]
extern "C" fn rboost_width(handle: Option<&Handle>, output: c_int) -> usize {
    handle.zip(output_of(output)).map_or(0, |(handle, output)| handle.model.width(output))
}

#[unsafe(no_mangle)]
extern "C" fn rboost_feature_name(handle: Option<&Handle>, feature: usize) -> *const c_char {
    handle
        .and_then(|handle| handle.feature_names.get(feature)?.as_ref())
        .map_or(std::ptr::null(), |name| name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn rboost_class_name(handle: Option<&Handle>, class: usize) -> *const c_char {
    handle
        .and_then(|handle| handle.class_names.get(class))
        .map_or(std::ptr::null(), |name| name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn rboost_is_text(handle: Option<&Handle>, feature: usize) -> bool {
    handle
        .and_then(|handle| handle.model.ensemble().schema.features.get(feature))
        .is_some_and(crate::Feature::holds_text)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rboost_encode_category(
    handle: Option<&Handle>,
    feature: usize,
    category: *const c_char,
    out: Option<&mut f64>,
) -> c_int {
    guarded(|| {
        let found = required(handle, "model")?
            .model
            .ensemble()
            .schema
            .features
            .get(feature)
            .filter(|found| found.holds_text());
        let found = found.ok_or_else(|| invalid!("feature {feature} does not hold text"))?;
        // SAFETY: the header asks for a C string.
        *required(out, "out")? =
            found.position_of(&Label::from(unsafe { text(category, "category") }?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rboost_predict(
    handle: Option<&Handle>,
    rows: *const f64,
    n_rows: usize,
    offset: *const f64,
    output: c_int,
    n_threads: c_int,
    out: *mut f64,
) -> c_int {
    guarded(|| {
        let (model, output) = (
            &required(handle, "model")?.model,
            output_of(output).ok_or_else(|| invalid!("output {output} is unknown"))?,
        );
        let features = &model.ensemble().schema.features;
        ensure!(!out.is_null() && out.is_aligned(), "out is NULL or misaligned");
        // SAFETY: the header asks for `n_rows` rows of features.
        let values = unsafe { slice(rows, n_rows, features.len(), "rows") }?;
        // SAFETY: the header asks for NULL, or `n_rows` rows of raw scores.
        let offset = (!offset.is_null())
            .then(|| unsafe { slice(offset, n_rows, model.width(Output::Raw), "offset") })
            .transpose()?;
        let table = if features.iter().all(|feature| feature.kind == Kind::Number) {
            Table::from_rows(values, features.len())?
        } else {
            let whole = Strided::from(values);
            let column = |at: usize| Strided {
                first: at * size_of::<f64>(),
                stride: whole.stride * features.len() as isize,
                len: n_rows,
                ..whole
            };
            Table::from_columns(
                (0..features.len())
                    .map(|at| Column { values: column(at), meaning: Meaning::Encoded })
                    .collect(),
            )?
        };
        let results = model.compute(
            &table,
            output,
            PredictOptions {
                offset,
                n_jobs: (n_threads != 0).then_some(n_threads.into()),
                poll: None,
            },
        )?;
        // SAFETY: the header asks for room for `n_rows` rows of this output, which is what `results` holds.
        unsafe { out.copy_from_nonoverlapping(results.as_ptr(), results.len()) };
        Ok(())
    })
}
