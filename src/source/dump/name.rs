//! What the name of a dump file says about its content.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    /// What `mongodump` writes.
    Bson,
    /// What `mongoexport` writes.
    Json,
}

/// The parts of a name such as `orders.bson.gz`.
pub(super) struct DumpName<'a> {
    pub stem: &'a str,
    pub format: Format,
    pub gzip: bool,
}

impl<'a> DumpName<'a> {
    /// Gives `None` if the extensions, in any letter case, are not those of a dump.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (before, last) = name.rsplit_once('.')?;
        let gzip = last.eq_ignore_ascii_case("gz");
        let inflated_name = if gzip { before } else { name };
        let (stem, extension) = inflated_name.rsplit_once('.')?;
        let format = match extension.to_ascii_lowercase().as_str() {
            "bson" => Format::Bson,
            "json" | "jsonl" | "ndjson" => Format::Json,
            _ => return None,
        };
        Some(Self { stem, format, gzip })
    }
}

pub(crate) fn is_dump_name(name: &str) -> bool {
    DumpName::parse(name).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extensions_give_the_format() {
        for (name, expected) in [
            ("orders.bson", Some(("orders", Format::Bson, false))),
            ("a.b.NDJSON.Gz", Some(("a.b", Format::Json, true))),
            ("a.bson.gz.gz", None),
            ("a.csv.gz", None),
            ("bson", None),
        ] {
            let parts = DumpName::parse(name).map(|name| (name.stem, name.format, name.gzip));
            assert_eq!(parts, expected, "{name}");
        }
    }
}
