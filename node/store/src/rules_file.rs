//! A group's `rules` file: the number of the newest rules that it has applied, or got in a snapshot.
//!
//! The state says so too, but opening that changes files. This lets an older release refuse the directory untouched.

use std::io;
use std::path::Path;

use latchq_machine::Rules;

use crate::damaged;
use crate::files::{read_if_present, replace_file};

const NAME: &str = "rules";

pub(crate) fn read(group: &Path) -> io::Result<Rules> {
    let path = group.join(NAME);
    let Some(bytes) = read_if_present(&path)? else {
        return Ok(Rules::FIRST);
    };
    serde_json::from_slice(&bytes)
        .map(Rules)
        .map_err(|error| damaged(&path, error))
}

/// The number never falls.
pub(crate) fn raise(group: &Path, rules: Rules) -> io::Result<()> {
    if rules > read(group)? {
        replace_file(&group.join(NAME), format!("{rules}\n").as_bytes())?;
    }
    Ok(())
}
