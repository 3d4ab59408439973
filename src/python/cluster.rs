//! The all-reduce's transport, carried by a Python object such as `rboost.dask`'s `Link`.

use super::call_python;
use crate::{Result, Transport};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

#[derive(FromPyObject)]
pub struct PyCluster {
    /// This worker's rank, and the number of workers.
    place: (usize, usize),
    /// For each of this worker's partitions, its position among all and its number of rows.
    pub parts: Vec<(u64, usize)>,
    send: Py<PyAny>,
    receive: Py<PyAny>,
    check_cancelled: Py<PyAny>,
}

impl PyCluster {
    /// Fails if the fit has been cancelled.
    pub fn check_cancelled(&self) -> Result<()> {
        call_python(|py| self.check_cancelled.call0(py).map(drop))
    }
}

impl Transport for PyCluster {
    fn place(&self) -> (usize, usize) {
        self.place
    }

    fn send(&self, peer: usize, message: Vec<u8>) -> Result<()> {
        call_python(|py| {
            let message = PyArray1::from_vec(py, message);
            self.send.call1(py, (peer, message)).map(drop)
        })
    }

    fn receive(&self, peer: usize, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        call_python(|py| {
            let message: PyReadonlyArray1<u8> = self.receive.bind(py).call1((peer,))?.extract()?;
            read(message.as_slice()?);
            Ok(())
        })
    }
}
