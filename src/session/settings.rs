//! `SET dfmongo.<name> = <value>`.

use datafusion::common::extensions_options;
use datafusion::config::{ConfigExtension, ConfigOptions};

extensions_options! {
    pub struct Settings {
        /// Lets an overwrite replace a partition's rows with none.
        pub allow_empty_overwrite: bool, default = false
        /// The largest source that is read whole, unasked, when its sampled schema turns out too narrow.
        pub reinfer_limit: String, default = "2GB".to_owned()
        /// The folder in which `CREATE TABLE` puts Parquet tables. With none, it keeps them in memory.
        pub warehouse: String, default = String::new()
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "dfmongo";
}

impl Settings {
    pub fn of(options: &ConfigOptions) -> Self {
        options
            .extensions
            .get::<Self>()
            .cloned()
            .unwrap_or_default()
    }
}
