//! The arguments of the `frp` connector.

use crate::rule::keys::Key;

pub const KEYS: &[Key] = &[];
