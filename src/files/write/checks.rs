//! Everything about its target for which a write is refused. Each check comes before the commit.

use std::collections::HashSet;

use arrow::datatypes::Schema;

use super::files::Output;
use super::stage::Stage;
use super::{FileWrite, Format, Mode, commit, drift};
use crate::error::{Curable, Error, Result, refuse};
use crate::files::Location;
use crate::files::hive::{ANY_EXTENSION, Existing, Folder, steady_data_files};
use crate::statement::{FolderListing, StatementContext};

/// The error for a write that may neither replace nor add to data, and has found some.
pub(super) fn already_there(target: &Location) -> Error {
    Error::invalid(format!("{target} already holds data"))
        .advise("add OPTIONS (mode 'overwrite') or OPTIONS (mode 'append')")
        .curable(Curable::TargetHoldsData(target.to_string()))
}

impl FileWrite {
    /// The data at the target, once any commit that was cut short has been finished.
    pub(super) async fn existing(&self, stage: &Stage) -> Result<Existing> {
        if !self.single_file {
            commit::finish_pending(stage).await?;
        }
        stage.sweep().await?;
        let existing = if self.single_file {
            Existing::of_file(&self.target).await?
        } else {
            self.folder().existing().await?
        };
        let target = &self.target;
        match self.mode {
            _ if existing.is_empty() => Ok(existing),
            Mode::Create => Err(already_there(target)),
            Mode::Append if self.single_file => refuse!(
                "{target} is one file, which cannot be appended to",
                advice = "write to a folder, whose name ends in /"
            ),
            _ => Ok(existing),
        }
    }

    /// The listings that the statement's scans have taken of the target, or of a part of it.
    pub(super) fn listings_of_target(&self, statement: &StatementContext) -> Vec<FolderListing> {
        let overlaps = |listing: &&FolderListing| {
            !self.single_file
                && listing.store == self.target.store_url
                && (listing.folder.prefix_matches(&self.target.path)
                    || self.target.path.prefix_matches(&listing.folder))
        };
        statement
            .listings
            .lock()
            .iter()
            .filter(overlaps)
            .cloned()
            .collect()
    }

    /// Refuses a plan whose scans of the target no longer name the files that are there.
    ///
    /// A scan lists its files when it is planned. Another writer may have committed since then, or
    /// this one may just have finished a commit that was cut short. A new plan cures that.
    pub(super) async fn check_plan_is_current(&self, statement: &StatementContext) -> Result<()> {
        for mut listing in self.listings_of_target(statement) {
            let shared = self.target.join(self.target.relative(&listing.folder))?;
            listing
                .files
                .retain(|file| file.location.prefix_matches(&shared.path));
            if steady_data_files(&shared, listing.extension).await? != listing.files {
                return Err(self.changed_meanwhile().curable(Curable::TargetChanged));
            }
        }
        Ok(())
    }

    /// Refuses a `schema` that could not be read together with the files that stay.
    pub(super) async fn check_drift(
        &self,
        existing: &Existing,
        schema: &Schema,
        written: &HashSet<&str>,
    ) -> Result<()> {
        if self.options.format != Format::Parquet {
            return Ok(());
        }
        let staying = match self.mode {
            Mode::Overwrite => existing.files_except(written),
            Mode::Create | Mode::Append => existing.files_except(&HashSet::new()),
        };
        drift::check(&self.target, staying, schema).await
    }

    /// Refuses to overwrite a partition in which the table reads files that a commit would leave.
    pub(super) async fn check_nothing_stays(
        &self,
        existing: &Existing,
        written: &HashSet<&str>,
    ) -> Result<()> {
        if self.mode != Mode::Overwrite || !self.table_reads_any_file {
            return Ok(());
        }
        let folder = Folder {
            extension: ANY_EXTENSION,
            ..self.folder()
        };
        let visible = folder.existing().await?;
        for partition in written {
            let replaced: HashSet<_> = existing
                .files_of(partition)
                .iter()
                .map(|file| &file.location)
                .collect();
            let mut files = visible.files_of(partition).iter();
            if let Some(stays) = files.find(|file| !replaced.contains(&file.location)) {
                let file = folder.show(stays);
                let extension = self.options.format.extension();
                refuse!(
                    "the table reads {file}, and an overwrite deletes only .{extension} files",
                    advice = "rename or remove it"
                );
            }
        }
        Ok(())
    }

    /// How many rows an overwrite takes from a partition, if they can be counted.
    ///
    /// Replacing rows with none is refused, since a query that finds nothing is usually a fault.
    pub(super) async fn rows_to_replace(
        &self,
        existing: &Existing,
        partition: &str,
        new_rows: u64,
    ) -> Result<Option<u64>> {
        if self.mode != Mode::Overwrite {
            return Ok(None);
        }
        let files = existing.files_of(partition);
        let old_rows = drift::count_rows(&self.target, files, self.options.format).await;
        let holds_rows = old_rows.map_or(!files.is_empty(), |rows| rows > 0);
        if new_rows == 0 && holds_rows && !self.allow_empty_overwrite {
            let folder = self.target.join(partition)?;
            refuse!(
                "the query gave no rows, which would wipe those of {folder}; nothing was changed",
                advice = "To allow it: SET dfmongo.allow_empty_overwrite = true"
            );
        }
        Ok(old_rows)
    }

    /// The last check, made once no other commit can come before this one.
    ///
    /// A write that must find no data, or that replaces data which it has read, must not pass over
    /// what another writer has committed since `at_start`.
    pub(super) async fn check_no_conflict(
        &self,
        at_start: &Existing,
        outputs: &[Output],
        reads_target: bool,
    ) -> Result<()> {
        if self.mode == Mode::Append || self.mode == Mode::Overwrite && !reads_target {
            return Ok(());
        }
        let now = self.folder().existing().await?;
        if self.mode == Mode::Create && !now.is_empty() {
            return Err(already_there(&self.target));
        }
        let changed =
            |output: &Output| now.files_of(&output.name) != at_start.files_of(&output.name);
        if outputs.iter().any(changed) {
            return Err(self.changed_meanwhile());
        }
        Ok(())
    }

    fn changed_meanwhile(&self) -> Error {
        let target = &self.target;
        Error::invalid(format!(
            "another write changed {target} while this statement was reading it"
        ))
        .advise("nothing was changed, so run it again")
    }
}
