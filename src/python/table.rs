//! The forms in which the Python package hands data over.

use super::array::{Array, indices, slice, strided};
use crate::{Column, Dataset, Label, Meaning, Table};
use numpy::PyUntypedArrayMethods;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyString};
use pyo3::{Borrowed, IntoPyObjectExt};

impl<'py> FromPyObject<'_, 'py> for Label {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(if value.is_instance_of::<PyString>() {
            Self::Text(value.extract()?)
        } else if value.is_instance_of::<PyBool>() {
            Self::Bool(value.extract()?)
        } else if value.is_instance_of::<PyFloat>() {
            Self::Float(value.extract()?)
        } else if value.is_instance_of::<PyBytes>() {
            Self::Bytes(value.extract()?)
        } else {
            Self::Int(value.extract()?)
        })
    }
}

pub fn labels_to_python(py: Python, labels: &[Label]) -> PyResult<Vec<Py<PyAny>>> {
    let convert = |label: &Label| match label {
        Label::Bool(flag) => flag.into_py_any(py),
        Label::Int(number) => number.into_py_any(py),
        Label::Float(number) => number.into_py_any(py),
        Label::Text(text) => text.into_py_any(py),
        Label::Bytes(bytes) => bytes.into_py_any(py),
    };
    labels.iter().map(convert).collect()
}

#[derive(FromPyObject)]
pub struct PyColumn<'py>(Array<'py>, String, Vec<Label>);

pub enum PyTable<'py> {
    Matrix(Option<Vec<String>>, Array<'py>),
    Columns(Option<Vec<String>>, Vec<PyColumn<'py>>),
    Sparse(usize, Array<'py>, Array<'py>, Array<'py>),
}

impl<'py> FromPyObject<'_, 'py> for PyTable<'py> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(matrix) = value.cast() {
            Ok(Self::Matrix(None, matrix.to_owned()))
        } else if value.len()? == 2 {
            let (names, columns): (_, Bound<PyAny>) = value.extract()?;
            match columns.cast() {
                Ok(matrix) => Ok(Self::Matrix(names, matrix.to_owned())),
                Err(_) => Ok(Self::Columns(names, columns.extract()?)),
            }
        } else {
            value
                .extract()
                .map(|(n_rows, starts, rows, values)| Self::Sparse(n_rows, starts, rows, values))
        }
    }
}

impl PyTable<'_> {
    pub fn view(&self) -> PyResult<Table<'_>> {
        let table = match self {
            Self::Matrix(_, matrix) => {
                Table::from_matrix(strided(matrix, 2)?, matrix.strides()[1], matrix.shape()[1])
            }
            Self::Sparse(n_rows, starts, rows, values) => {
                Table::from_sparse(*n_rows, indices(starts)?, indices(rows)?, strided(values, 1)?)
            }
            Self::Columns(_, columns) => {
                Table::from_columns(columns.iter().map(PyColumn::view).collect::<PyResult<_>>()?)
            }
        }?;
        Ok(match self {
            Self::Matrix(Some(names), _) | Self::Columns(Some(names), _) => {
                table.with_names(names.clone())?
            }
            _ => table,
        })
    }
}

/// A table's rows and columns, or an error if it is empty, unsound or past the limits.
#[pyfunction]
pub fn shape_of(table: PyTable) -> PyResult<(usize, usize)> {
    table.view().map(|table| (table.n_rows(), table.n_columns()))
}

impl PyColumn<'_> {
    fn view(&self) -> PyResult<Column<'_>> {
        let meaning = match self.1.as_str() {
            "instant" => Meaning::Instant,
            "duration" => Meaning::Duration,
            "categories" => Meaning::Categories(self.2.clone()),
            _ => Meaning::Number,
        };
        Ok(Column { values: strided(&self.0, 1)?, meaning })
    }
}

#[derive(FromPyObject)]
pub struct PyDataset<'py> {
    table: PyTable<'py>,
    targets: Array<'py>,
    classes: Vec<Label>,
    weights: Option<Array<'py>>,
    offset: Option<Array<'py>>,
    queries: Option<Array<'py>>,
}

impl PyDataset<'_> {
    pub fn view(&self) -> PyResult<Dataset<'_>> {
        Ok(Dataset {
            table: self.table.view()?,
            targets: slice(&self.targets)?,
            classes: self.classes.clone(),
            weights: self.weights.as_ref().map(slice).transpose()?,
            offset: self.offset.as_ref().map(slice).transpose()?,
            queries: self.queries.as_ref().map(slice).transpose()?,
        })
    }
}
