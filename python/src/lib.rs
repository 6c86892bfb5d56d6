//! The native part of `datafusion_mongodb`. The Python part beside it is the public interface.

mod answer;
mod capsules;
mod errors;
mod foreign;
mod reader;
mod runtime;
mod session;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `dfmongo` command, and gives its exit code.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| datafusion_mongodb::cli::main(arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    errors::add_to(module)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<session::Session>()?;
    module.add_class::<answer::Answer>()?;
    module.add_class::<foreign::Table>()?;
    module.add_class::<foreign::Catalog>()?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
