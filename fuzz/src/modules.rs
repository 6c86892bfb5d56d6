// The crate's pure modules, compiled in directly: they are private, and this way DataFusion need not be built.
#[path = "../../src/decode/mod.rs"]
mod decode;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/infer/mod.rs"]
mod infer;
#[path = "../../src/mapping/mod.rs"]
mod mapping;
#[path = "../../src/raw/mod.rs"]
mod raw;
#[path = "../../src/secret.rs"]
mod secret;
#[path = "../../src/syntax/mod.rs"]
mod syntax;
