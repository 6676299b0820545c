//! Whose a child is, when it has been copied, its rule has been renamed, or others want it too.

mod chains;
mod renames;
mod restores;
mod rivals;

use super::*;
