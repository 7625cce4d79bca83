use serde::{Deserialize, Deserializer, Serializer};

use crate::v1::*;

/// An enum value as people and JSON see it: `ROLE_LEADER` is `leader`.
pub trait Word {
    /// The value's name in lower case, without its enum's prefix.
    fn word(self) -> String;
}

macro_rules! words {
    ($($kind:ty: $prefix:literal),*) => {$(
        impl Word for $kind {
            fn word(self) -> String {
                self.as_str_name()[$prefix.len()..].to_lowercase()
            }
        }
    )*};
}

words!(
    TargetKind: "TARGET_KIND_",
    BlockerKind: "BLOCKER_KIND_",
    DrainState: "DRAIN_STATE_",
    LatchEventKind: "LATCH_EVENT_KIND_",
    MessageState: "MESSAGE_STATE_",
    DeadReason: "DEAD_REASON_",
    JobKind: "JOB_KIND_",
    Role: "ROLE_",
    FindingKind: "FINDING_KIND_",
    Severity: "SEVERITY_"
);

/// For serde's `with`, on a field that holds the number of an `E`.
pub(crate) struct AsWord<E>(E);

impl<E: Word + TryFrom<i32> + Default> AsWord<E> {
    pub fn serialize<S: Serializer>(number: &i32, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&E::try_from(*number).unwrap_or_default().word())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<i32, D::Error> {
        let wanted = String::deserialize(from)?;
        // The values of each enum are numbered from 0, with no gaps.
        let mut words = (0..).map_while(|number| E::try_from(number).ok()).map(E::word);
        match words.position(|word| word == wanted) {
            Some(number) => Ok(number as i32),
            None => Err(serde::de::Error::custom(format!("unknown kind {wanted:?}"))),
        }
    }
}
