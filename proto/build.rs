use std::path::PathBuf;

use prost::Message;

const FILES: [&str; 6] = ["common", "publish", "work", "latch", "queue", "cluster"];

/// Fields that hold an enum's number, which JSON gives by name.
const ENUM_FIELDS: [(&str, &str); 12] = [
    ("Target.kind", "TargetKind"),
    ("Blocker.kind", "BlockerKind"),
    ("Drain.state", "DrainState"),
    ("LatchEvent.kind", "LatchEventKind"),
    ("DeadFilter.reason", "DeadReason"),
    ("DeadGroup.reason", "DeadReason"),
    ("StoredMessage.reason", "DeadReason"),
    ("StoredMessage.state", "MessageState"),
    ("StartJobRequest.kind", "JobKind"),
    ("Node.role", "Role"),
    ("Finding.kind", "FindingKind"),
    ("Finding.severity", "Severity"),
];

/// The CLI, the console and Python see operators' messages through serde. These files' messages stay protobuf.
const DATA_FILES: [&str; 2] = ["latchq/v1/publish.proto", "latchq/v1/work.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=latchq");
    let descriptors = protox::compile(FILES.map(|file| format!("latchq/v1/{file}.proto")), ["."])?;
    std::fs::write(
        PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;

    let mut builder = tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .codec_path("crate::codec::Counting");
    for message in ["ProduceRequest", "Deliveries"] {
        builder = builder.extern_path(format!(".latchq.v1.{message}"), format!("crate::packed::{message}"));
    }
    let files = descriptors
        .file
        .iter()
        .filter(|file| !DATA_FILES.contains(&file.name()));
    for message in files
        .flat_map(|file| &file.message_type)
        .filter(|message| message.name() != "Part")
    {
        let derives = "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default, deny_unknown_fields)]";
        builder = builder.message_attribute(format!(".latchq.v1.{}", message.name()), derives);
    }
    for (field, kind) in ENUM_FIELDS {
        let attribute = format!("#[serde(with = \"crate::words::AsWord::<{kind}>\")]");
        builder = builder.field_attribute(format!(".latchq.v1.{field}"), attribute);
    }
    Ok(builder.compile_fds(descriptors)?)
}
