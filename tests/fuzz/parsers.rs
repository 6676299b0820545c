//! Fuzzes the parser that `PARSER` names. `tests/fuzz/run` builds and starts it.

#![no_main]

use std::sync::LazyLock;

use krule::internals::{fuzz_aws, fuzz_expression, fuzz_frp, fuzz_rule};

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").unwrap_or_default());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match PARSER.as_str() {
    "rule" => fuzz_rule(bytes),
    "expression" => fuzz_expression(&String::from_utf8_lossy(bytes)),
    "frp" => fuzz_frp(bytes),
    "aws" => fuzz_aws(bytes),
    _ => {
        eprintln!("Set PARSER to rule, expression, frp or aws.");
        std::process::exit(2)
    }
});
