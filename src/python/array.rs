//! Views of NumPy arrays of any numeric type and layout, without copies.
#![allow(unsafe_code)]

use crate::{Element, Indices, Number, Strided};
use numpy::npyffi::_PyArray_GET_ITEM_DATA;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// A view of the array's first column. Its `bytes` span all the array's items, so the other
/// columns are found by moving `first`.
pub fn strided<'a>(array: &'a Array, n_dimensions: usize) -> PyResult<Strided<'a>> {
    let Some(element) = element_type(array).filter(|_| array.ndim() == n_dimensions) else {
        let message = format!("expected a {n_dimensions}-D array of native numbers");
        return Err(PyTypeError::new_err(message));
    };
    let stride = array.strides()[0];
    let len = array.shape()[0];
    if array.shape().contains(&0) {
        return Ok(Strided { bytes: &[], element, first: 0, stride, len });
    }

    // Along an axis with a negative stride, the items lie before the data pointer.
    let mut before = 0;
    let mut after = array.dtype().itemsize();
    for (&length, &stride) in array.shape().iter().zip(array.strides()) {
        let extent = (length - 1) * stride.unsigned_abs();
        if stride < 0 {
            before += extent;
        } else {
            after += extent;
        }
    }
    // SAFETY: an array's items lie in one allocation, from `before` bytes below its data pointer to
    // `after` bytes above, and the borrow of `array` keeps that alive. Bytes need no alignment and
    // have no invalid values. As with NumPy's own functions, other threads must not write to the
    // array meanwhile.
    let bytes = unsafe {
        let data = (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast::<u8>();
        std::slice::from_raw_parts(data.sub(before), before + after)
    };
    Ok(Strided { bytes, element, first: before, stride, len })
}

/// The type of the array's items, if Rust can read them in place.
fn element_type(array: &Array) -> Option<Element> {
    let dtype = array.dtype();
    if dtype.is_native_byteorder() == Some(false) {
        return None;
    }
    match (dtype.kind(), dtype.itemsize()) {
        (b'f', 4) => Some(Element::F32),
        (b'f', 8) => Some(Element::F64),
        (b'i', 1) => Some(Element::I8),
        (b'i', 2) => Some(Element::I16),
        (b'i', 4) => Some(Element::I32),
        (b'i', 8) => Some(Element::I64),
        (b'u' | b'b', 1) => Some(Element::U8),
        (b'u', 2) => Some(Element::U16),
        (b'u', 4) => Some(Element::U32),
        (b'u', 8) => Some(Element::U64),
        _ => None,
    }
}

/// A contiguous, aligned vector as a slice.
pub fn slice<'a, T: Number>(array: &'a Array) -> PyResult<&'a [T]> {
    let view = strided(array, 1)?;
    let refusal =
        || PyTypeError::new_err(format!("expected a contiguous array of {:?}", T::ELEMENT));
    if view.element != T::ELEMENT || view.first != 0 {
        return Err(refusal());
    }
    if view.len == 0 {
        return Ok(&[]);
    }
    match bytemuck::try_cast_slice(view.bytes) {
        Ok(items) if items.len() == view.len => Ok(items),
        _ => Err(refusal()),
    }
}

/// The indices of a sparse matrix, which have 32 or 64 bits.
pub fn indices<'a>(array: &'a Array) -> PyResult<Indices<'a>> {
    slice(array).map(Indices::Narrow).or_else(|_| slice(array).map(Indices::Wide))
}
