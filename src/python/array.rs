//! Views of NumPy's memory. Reading an array of any type and layout in place needs the one `unsafe`.
#![allow(unsafe_code)]

use crate::{Element, Indices, Strided};
use numpy::npyffi::_PyArray_GET_ITEM_DATA;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// The array's first column, over memory that holds all its items.
pub fn strided<'a>(array: &'a Array, n_dimensions: usize) -> PyResult<Strided<'a>> {
    let dtype = array.dtype();
    let element = match (dtype.kind(), dtype.itemsize()) {
        _ if dtype.is_native_byteorder() == Some(false) || array.ndim() != n_dimensions => None,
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
    };
    let element = element.ok_or_else(|| {
        PyTypeError::new_err(format!("expected a {n_dimensions}-D array of native numbers"))
    })?;
    let (stride, len) = (array.strides()[0], array.shape()[0]);
    if array.shape().contains(&0) {
        return Ok(Strided { bytes: &[], element, first: 0, stride, len });
    }
    let reaches = || {
        array
            .shape()
            .iter()
            .zip(array.strides())
            .map(|(&length, &stride)| (length as isize - 1) * stride)
    };
    let before = reaches().filter(|&reach| reach < 0).sum::<isize>().unsigned_abs();
    let after =
        reaches().filter(|&reach| reach > 0).sum::<isize>().unsigned_abs() + dtype.itemsize();
    // SAFETY: an array's items lie in one allocation, from `before` bytes below its data pointer to `after`
    // bytes above, and the borrow of `array` keeps that alive. Bytes need no alignment and have no invalid
    // values. As with NumPy's own functions, other threads must not write to the array meanwhile.
    let bytes = unsafe {
        std::slice::from_raw_parts(
            (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast::<u8>().sub(before),
            before + after,
        )
    };
    Ok(Strided { bytes, element, first: before, stride, len })
}

/// A contiguous, aligned vector as a slice.
pub fn slice<'a, T: crate::Number>(array: &'a Array) -> PyResult<&'a [T]> {
    let view = strided(array, 1)?;
    let items = if view.len == 0 { Ok(&[][..]) } else { bytemuck::try_cast_slice(view.bytes) };
    let items = items
        .ok()
        .filter(|items| items.len() == view.len && view.first == 0 && view.element == T::ELEMENT);
    items.ok_or_else(|| {
        PyTypeError::new_err(format!("expected a contiguous array of {:?}", T::ELEMENT))
    })
}

pub fn indices<'a>(array: &'a Array) -> PyResult<Indices<'a>> {
    slice(array).map(Indices::Narrow).or_else(|_| slice(array).map(Indices::Wide))
}
