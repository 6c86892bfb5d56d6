//! C structs in and out of capsules. This is the one place with `unsafe`: a capsule's name is all that states its type.

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ffi::FFI_ArrowSchema;
use arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use datafusion_ffi::proto::logical_extension_codec::FFI_LogicalExtensionCodec;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::raised;

pub type Capsule<'py> = Bound<'py, PyCapsule>;

pub fn of_stream(
    py: Python<'_>,
    reader: impl RecordBatchReader + Send + 'static,
) -> PyResult<Capsule<'_>> {
    PyCapsule::new_with_value(
        py,
        FFI_ArrowArrayStream::new(Box::new(reader)),
        c"arrow_array_stream",
    )
}

pub fn of_schema<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Capsule<'py>> {
    PyCapsule::new_with_value(
        py,
        FFI_ArrowSchema::try_from(schema).map_err(raised)?,
        c"arrow_schema",
    )
}

pub fn read_stream(capsule: &Capsule<'_>) -> PyResult<(SchemaRef, Vec<RecordBatch>)> {
    let pointer = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
    // SAFETY: by Arrow's capsule interface a capsule of this name holds a stream, which its consumer may move out.
    let reader =
        unsafe { ArrowArrayStreamReader::from_raw(pointer.cast().as_ptr()) }.map_err(raised)?;
    // The producer may have threads of its own that need the GIL.
    Ok((
        reader.schema(),
        capsule
            .py()
            .detach(|| reader.collect::<Result<_, _>>())
            .map_err(raised)?,
    ))
}

pub fn read_schema(capsule: &Capsule<'_>) -> PyResult<Schema> {
    let pointer = capsule.pointer_checked(Some(c"arrow_schema"))?;
    // SAFETY: a capsule of this name holds a schema, and it is borrowed only while the capsule is.
    Schema::try_from(unsafe { pointer.cast::<FFI_ArrowSchema>().as_ref() }).map_err(raised)
}

pub fn read_codec(capsule: &Capsule<'_>) -> PyResult<FFI_LogicalExtensionCodec> {
    let pointer = capsule.pointer_checked(Some(c"datafusion_logical_extension_codec"))?;
    // SAFETY: a capsule of this name holds the struct, whose layout is fixed within a major version of DataFusion. The
    // Python part has checked that version.
    Ok(unsafe { pointer.cast::<FFI_LogicalExtensionCodec>().as_ref() }.clone())
}
