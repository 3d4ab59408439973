//! Labels, tables and data sets, in the forms in which the Python package hands them over.

use super::array::{Array, indices, slice, strided};
use crate::data::Values;
use crate::{Dataset, Label, Meaning, Table};
use numpy::PyUntypedArrayMethods;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyString};
use pyo3::{Borrowed, IntoPyObjectExt};

impl<'py> FromPyObject<'_, 'py> for Label {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(if value.is_instance_of::<PyString>() {
            match value.extract() {
                Ok(text) => Self::Text(text),
                // Python text can hold half of a surrogate pair, which UTF-8 cannot.
                Err(_) => Self::Bytes(
                    value.call_method1("encode", ("utf-8", "surrogatepass"))?.extract()?,
                ),
            }
        } else if value.is_instance_of::<PyBool>() {
            Self::Bool(value.extract()?)
        } else if value.is_instance_of::<PyFloat>() {
            Self::Float(value.extract()?)
        } else if value.is_instance_of::<PyBytes>() {
            Self::Bytes(value.extract()?)
        } else {
            value.extract().map(Self::Int).or_else(|_| value.extract().map(Self::Float))?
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

/// `Column` in `_columns.py`: the values, what they stand for, any categories, and for a sparse
/// column its `Sparsity`.
#[derive(FromPyObject)]
pub struct PyColumn<'py>(Array<'py>, String, Vec<Label>, Option<PySparsity<'py>>);

/// The column's length, the rows that hold its values, and the value of all other rows.
#[derive(FromPyObject)]
struct PySparsity<'py>(usize, Array<'py>, f64);

impl PyColumn<'_> {
    fn n_rows(&self) -> usize {
        let Self(values, _, _, sparsity) = self;
        sparsity.as_ref().map_or(values.len(), |&PySparsity(n_rows, ..)| n_rows)
    }

    fn view(&self) -> PyResult<(Values<'_>, Meaning)> {
        let Self(values, meaning, categories, sparsity) = self;
        let meaning = match meaning.as_str() {
            "number" => Meaning::Number,
            "instant" => Meaning::Instant,
            "duration" => Meaning::Duration,
            "text" => Meaning::Text(categories.clone()),
            "categories" => Meaning::Categories(categories.clone()),
            "ordered_categories" => Meaning::OrderedCategories(categories.clone()),
            other => return Err(PyValueError::new_err(format!("a column cannot hold {other:?}"))),
        };
        let values = strided(values, 1)?;
        let values = match sparsity {
            Some(PySparsity(_, rows, fill)) => {
                Values::Sparse { rows: indices(rows)?, values, fill: *fill }
            }
            None => Values::Dense(values),
        };
        Ok((values, meaning))
    }
}

/// `Table` in `_features.py`.
pub enum PyTable<'py> {
    Matrix { names: Option<Vec<String>>, matrix: Array<'py> },
    Columns { names: Option<Vec<String>>, columns: Vec<PyColumn<'py>> },
    Sparse { n_rows: usize, starts: Array<'py>, rows: Array<'py>, values: Array<'py> },
}

// A derived conversion would build an exception for each variant that it tries in vain, which
// takes longer than predicting one row.
impl<'py> FromPyObject<'_, 'py> for PyTable<'py> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(matrix) = value.cast() {
            return Ok(Self::Matrix { names: None, matrix: matrix.to_owned() });
        }
        // `Columns` is a tuple of two fields, and `Sparse` one of four.
        if value.len()? == 2 {
            let (names, columns): (_, Bound<PyAny>) = value.extract()?;
            return Ok(match columns.cast() {
                Ok(matrix) => Self::Matrix { names, matrix: matrix.to_owned() },
                Err(_) => Self::Columns { names, columns: columns.extract()? },
            });
        }
        let (n_rows, starts, rows, values) = value.extract()?;
        Ok(Self::Sparse { n_rows, starts, rows, values })
    }
}

impl PyTable<'_> {
    pub fn view(&self) -> PyResult<Table<'_>> {
        let table = match self {
            Self::Matrix { matrix, .. } => {
                Table::from_matrix(strided(matrix, 2)?, matrix.strides()[1], matrix.shape()[1])?
            }
            Self::Columns { columns, .. } => {
                let n_rows = columns.first().map_or(0, PyColumn::n_rows);
                let columns = columns.iter().map(PyColumn::view).collect::<PyResult<_>>()?;
                Table::from_dense_or_sparse_columns(n_rows, columns)?
            }
            Self::Sparse { n_rows, starts, rows, values } => {
                Table::from_sparse(*n_rows, indices(starts)?, indices(rows)?, strided(values, 1)?)?
            }
        };
        match self {
            Self::Matrix { names: Some(names), .. } | Self::Columns { names: Some(names), .. } => {
                Ok(table.with_names(names.clone())?)
            }
            _ => Ok(table),
        }
    }
}

/// A table's numbers of rows and columns, or an error if it has no columns, is malformed or is too large.
#[pyfunction]
pub fn shape_of(table: PyTable) -> PyResult<(usize, usize)> {
    let table = table.view()?;
    Ok((table.n_rows(), table.n_columns()))
}

/// `Dataset` in `_targets.py`.
#[derive(FromPyObject)]
pub struct PyDataset<'py> {
    table: PyTable<'py>,
    targets: Array<'py>,
    classes: Vec<Label>,
    weights: Option<Array<'py>>,
    offset: Option<Array<'py>>,
    queries: Option<Array<'py>>,
    groups: Option<Array<'py>>,
    events: Option<Vec<bool>>,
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
            groups: self.groups.as_ref().map(slice).transpose()?,
            events: self.events.as_deref(),
        })
    }
}
