//! The arguments of the `aws` connector.

use crate::rule::keys::Key;

pub const KEYS: &[Key] = &[];
