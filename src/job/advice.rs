//! The advice that several of a job's errors share, worded for the library and for the command.

use crate::error::Error;

/// Advises giving a destination. `purpose` ends the sentence, and starts with "to".
pub(super) fn set_to(error: Error, purpose: &str) -> Error {
    error
        .advise(format!("set JobOptions::to {purpose}"))
        .on_command_line(format!("give --to FOLDER {purpose}"))
}

/// Advises a parameter in place of a value that another tool would compute.
pub(super) fn use_a_parameter(error: Error) -> Error {
    error
        .advise("write ${name}, and give it a value with SessionBuilder::param")
        .on_command_line("write ${name}, and give --param name=VALUE")
}

/// Advises doing in SQL what an unsupported part of the job would do.
pub(super) fn move_to_sql(error: Error) -> Error {
    error
        .advise("remove it, and add its work to the SQL of Job::sql")
        .on_command_line("remove it, and add its work to the SQL of --print-sql")
}
