//! Protobuf skips a field that it does not know. For a queue setting from a later release that would be a lie: the
//! call would succeed, and the setting would not be made.

use std::collections::BTreeSet;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use tonic::Status;

use crate::release::RELEASE;
use crate::v1::QueueSettings;

/// A `SetQueueRequest`, with its settings left encoded.
#[derive(Message)]
struct Outline {
    #[prost(bytes = "bytes", repeated, tag = "3")]
    settings: Vec<Bytes>,
}

/// Checks an encoded `SetQueueRequest`. One that is malformed passes, and is refused when it is decoded.
pub(crate) fn check_all_known(request: &Bytes) -> Result<(), Status> {
    for sent in Outline::decode(request.clone()).unwrap_or_default().settings {
        let Ok(known) = QueueSettings::decode(sent.clone()) else {
            continue;
        };
        // Every setting is optional, so one that was sent is encoded again even if it is zero.
        if let Some(unknown) = field_numbers(&sent)
            .difference(&field_numbers(&known.encode_to_vec()))
            .next()
        {
            return Err(Status::unimplemented(format!(
                "latchq {RELEASE} has no queue setting with the number {unknown}; upgrade the nodes first"
            )));
        }
    }
    Ok(())
}

/// Of a message that is well formed.
fn field_numbers(mut message: &[u8]) -> BTreeSet<u32> {
    let mut numbers = BTreeSet::new();
    while let Ok((number, wire_type)) = decode_key(&mut message)
        && skip_field(wire_type, number, &mut message, DecodeContext::default()).is_ok()
    {
        numbers.insert(number);
    }
    numbers
}
