//! Opens what stored format 1 left, which release 0.1.0 wrote.
//!
//! The upgrade of a data directory has three steps. A crash may come anywhere, and the next start goes on from there.
//!
//! 1. `identity.json` says format 2, so that from here on 0.1.0 refuses the directory.
//! 2. The log and the state move into the directory of the first group, a rename each.
//! 3. When the state is opened, its records are converted, in batches that each replace their old records atomically.
//!
//! Bodies and the log's frames are the same in both formats, so the upgrade's time does not grow with them.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use latchq_faults::CrashPoint;
use latchq_machine::v1::{RECORD_KEYS_END, convert_record};

use crate::database::Database;
use crate::files::sync_parent;
use crate::{Member, NodeId, StoredLogId, StoredMembers, StoredMeta, damaged, invalid};

pub(crate) const FORMAT: u32 = 1;
/// What was at the top of a data directory, and is now in its group's.
const GROUP_FILES: [&str; 4] = ["log", "log.mark", "state", "snapshots"];
const META_KEY: &[u8] = b"applied";
/// Bounds the memory that a conversion takes.
const BATCH_BYTES: usize = 16 << 20;

/// Call before the upgrade begins, while 0.1.0 can still open the directory.
pub(crate) fn check_movable(directory: &Path) -> io::Result<()> {
    let device = directory.metadata()?.dev();
    for path in GROUP_FILES.map(|name| directory.join(name)) {
        if let Ok(found) = path.symlink_metadata()
            && (found.is_symlink() || found.dev() != device)
        {
            return Err(io::Error::other(format!(
                "{} is a link or a mount, and the upgrade must move it; put its files in its place, and start again",
                path.display()
            )));
        }
    }
    Ok(())
}

/// Does nothing to a directory whose files have moved already, whatever has their old names now.
pub(crate) fn move_into_group(directory: &Path, group: &Path) -> io::Result<()> {
    for name in GROUP_FILES {
        let from = directory.join(name);
        let to = group.join(name);
        if from.exists() && !to.exists() {
            fs::rename(&from, &to)?;
            sync_parent(&to)?;
            sync_parent(&from)?;
            CrashPoint::UpgradeMoved.pass();
        }
    }
    Ok(())
}

/// Does nothing to a database of a later format.
pub(crate) fn convert(database: &Database) -> io::Result<()> {
    // It goes last, so it shows that there may be more to do.
    let Some(meta) = database.get(META_KEY)? else {
        return Ok(());
    };
    let mut records = database.records_before(RECORD_KEYS_END).peekable();
    while records.peek().is_some() {
        let mut batch = database.batch(0);
        while let Some(record) = records.next() {
            let (key, value) = record?;
            let (new_key, new_value) =
                convert_record(&key, &value).map_err(|fault| damaged(&database.path(), fault))?;
            batch.put_record(&new_key, &new_value);
            batch.delete_record(&key);
            let ends_table = !matches!(records.peek(), Some(Ok((next, _))) if next.first() == key.first());
            if ends_table || batch.bytes() >= BATCH_BYTES {
                break;
            }
        }
        batch.write()?;
        CrashPoint::UpgradeConverted.pass();
    }
    let mut batch = database.batch(0);
    batch.delete(META_KEY);
    batch.commit(&decode_meta(&meta)?.try_into()?)
}

/// The voters, and each member's name and address.
type Members = (Vec<BTreeSet<NodeId>>, BTreeMap<NodeId, (String, String)>);

fn convert_members((voters, members): Members) -> StoredMembers {
    let members = members
        .into_iter()
        .map(|(id, (name, address))| (id, Member { name, address }));
    StoredMembers {
        voters,
        members: members.collect(),
    }
}

/// Reads a log entry that changed the membership.
pub(crate) fn decode_members(bytes: &[u8]) -> io::Result<StoredMembers> {
    postcard::from_bytes(bytes).map(convert_members).map_err(invalid)
}

fn decode_meta(bytes: &[u8]) -> io::Result<StoredMeta> {
    let (applied, members_since, members): (Option<StoredLogId>, Option<StoredLogId>, Members) =
        postcard::from_bytes(bytes).map_err(invalid)?;
    Ok(StoredMeta {
        applied,
        members_since,
        members: convert_members(members),
    })
}
