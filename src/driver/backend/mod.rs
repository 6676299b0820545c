//! What a pass can run against. The planner and the driver are the same for all of them.
//!
//! | Backend | Reads | Writes | Used by |
//! |---|---|---|---|
//! | [`live`] | The informers' caches | The API server | `run` |
//! | [`dry_run`] | The API server | The API server, with `dryRun` | `diff`, `explain` |
//! | [`shadow`] | The informers' caches | Pretended | The preflight of a reload |
//! | [`memory`] | A [`server`] in memory | The same | `render`, `test` |

pub mod direct;
pub mod dry_run;
pub mod live;
pub mod memory;
pub mod server;
pub mod shadow;
