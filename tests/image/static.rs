//! The program once more, as a target that `.ci/image` can link statically without building its dependencies again.

include!("../../src/main.rs");
