//! What each connector accepts, so that a call's arguments are checked when its rule loads.

pub mod aws;
pub mod frp;
pub mod http;
