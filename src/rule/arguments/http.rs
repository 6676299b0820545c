//! The arguments of the `http` connector.

use crate::rule::keys::Key;

pub const KEYS: &[Key] = &[];
