// The crate's pure modules, compiled in directly. They are private, and this way DataFusion need
// not be built. So they may use only the crates that this package's Cargo.toml lists.
#[path = "../../src/decode/mod.rs"]
mod decode;
#[path = "../../src/error/mod.rs"]
mod error;
#[path = "../../src/raw/mod.rs"]
mod raw;
#[path = "../../src/schema/mod.rs"]
mod schema;
#[path = "../../src/syntax/mod.rs"]
mod syntax;
