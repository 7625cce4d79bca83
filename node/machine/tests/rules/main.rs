//! The machine's rules, as golden scripts, as properties, as recorded logs, and in a few examples.

mod examples;
mod golden;
mod properties;
mod recordings;
mod replica;
mod store;
mod upgrades;
