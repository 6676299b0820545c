//! What the import makes of definitions, and what it refuses.
