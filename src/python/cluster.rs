//! Messages between workers, carried by a Python object.

use super::call_python;
use crate::{Result, Transport};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

#[derive(FromPyObject)]
pub struct PyCluster {
    place: (usize, usize),
    pub parts: Vec<(u64, usize)>,
    send: Py<PyAny>,
    receive: Py<PyAny>,
    check: Py<PyAny>,
}

impl PyCluster {
    /// Fails if the fit has been cancelled.
    pub fn check(&self) -> Result<()> {
        call_python(|py| self.check.call0(py).map(drop))
    }
}

impl Transport for PyCluster {
    fn place(&self) -> (usize, usize) {
        self.place
    }

    fn send(&self, peer: usize, message: Vec<u8>) -> Result<()> {
        call_python(|py| self.send.call1(py, (peer, PyArray1::from_vec(py, message))).map(drop))
    }

    fn receive(&self, peer: usize, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        call_python(|py| {
            read(
                self.receive
                    .bind(py)
                    .call1((peer,))?
                    .extract::<PyReadonlyArray1<u8>>()?
                    .as_slice()?,
            );
            Ok(())
        })
    }
}
