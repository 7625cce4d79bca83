//! The machine's rules, as golden scripts and as properties.

mod golden;
mod properties;
mod replica;
