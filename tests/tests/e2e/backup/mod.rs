//! `pennant backup` and `pennant restore`.

mod lost_hub;
mod target;
