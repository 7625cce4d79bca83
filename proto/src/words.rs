use crate::v1::*;

/// An enum value as people and JSON see it: `ROLE_LEADER` is `leader`.
pub trait Word {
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
    Role: "ROLE_"
);

pub(crate) fn serialize<E: Word + TryFrom<i32> + Default, S: serde::Serializer>(
    number: &i32,
    to: S,
) -> Result<S::Ok, S::Error> {
    to.serialize_str(&E::try_from(*number).unwrap_or_default().word())
}
