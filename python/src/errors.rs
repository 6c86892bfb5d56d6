//! The exceptions and the warning that Python sees.

use std::ffi::CString;

use datafusion_mongodb::{ErrorKind, Progress};
use pyo3::create_exception;
use pyo3::exceptions::{PyException, PyUserWarning};
use pyo3::prelude::*;

create_exception!(
    datafusion_mongodb,
    Error,
    PyException,
    "The base of this package's errors. No message holds a password."
);
create_exception!(
    datafusion_mongodb,
    QueryError,
    Error,
    "A statement, option or mapping is wrong, or is refused."
);
create_exception!(
    datafusion_mongodb,
    NotFoundError,
    Error,
    "A collection, table or file does not exist."
);
create_exception!(
    datafusion_mongodb,
    DataError,
    Error,
    "A value does not fit its column, or data is damaged."
);
create_exception!(
    datafusion_mongodb,
    ServerError,
    Error,
    "The server cannot be reached, or refuses the login or a command."
);
create_exception!(
    datafusion_mongodb,
    StorageError,
    Error,
    "A disk or an object store failed."
);
create_exception!(
    datafusion_mongodb,
    DataWarning,
    PyUserWarning,
    "Documents were skipped, or values were read as NULL."
);

/// Adds the classes to the native module.
pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    let types = [
        py.get_type::<Error>(),
        py.get_type::<QueryError>(),
        py.get_type::<NotFoundError>(),
        py.get_type::<DataError>(),
        py.get_type::<ServerError>(),
        py.get_type::<StorageError>(),
        py.get_type::<DataWarning>(),
    ];
    for class in types {
        module.add(class.name()?, &class)?;
    }
    Ok(())
}

/// The exception for an error of the library. Its kind chooses the class.
pub fn raised(error: impl Into<datafusion_mongodb::Error>) -> PyErr {
    let error = error.into();
    let new = match error.kind() {
        ErrorKind::NotFound => NotFoundError::new_err,
        ErrorKind::Misfit | ErrorKind::Malformed => DataError::new_err,
        ErrorKind::Connection | ErrorKind::Interrupted | ErrorKind::Server => ServerError::new_err,
        ErrorKind::Storage => StorageError::new_err,
        _ => QueryError::new_err,
    };
    new(error.to_string())
}

/// Issues a `DataWarning` for the documents that a statement skipped and the values that it nulled.
pub fn warn_of_misfits(py: Python<'_>, progress: &Progress) -> PyResult<()> {
    // Level 1 is this package's Python part, so the warning points at its caller.
    const STACK_LEVEL: i32 = 2;
    let class = py.get_type::<DataWarning>();
    for warning in progress.report().warnings() {
        let message = CString::new(warning.replace('\0', " "))?;
        PyErr::warn(py, &class, &message, STACK_LEVEL)?;
    }
    Ok(())
}
