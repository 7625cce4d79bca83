//! The peer service. It is private and carries openraft's own types, so it is declared here and encoded with postcard.

use tonic_build::manual::{Builder, Method, MethodBuilder, Service};

fn method(name: &str, route: &str, request: &str, response: &str) -> MethodBuilder {
    Method::builder()
        .name(name)
        .route_name(route)
        .input_type(format!("super::{request}"))
        .output_type(format!("super::{response}"))
        .codec_path("super::Postcard")
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let methods = [
        method("probe", "Probe", "Hello", "Probed"),
        method("accept", "Accept", "Founding", "Nothing"),
        method("vote", "Vote", "Ballot", "Voted"),
        method("heartbeat", "Heartbeat", "Append", "Appended"),
        method("replicate", "Replicate", "Append", "Replicated")
            .client_streaming()
            .server_streaming(),
        method("install", "Install", "SnapshotPiece", "Installed").client_streaming(),
        method("take_over", "TakeOver", "Handover", "HandedOver"),
        method("forward", "Forward", "Forwarded", "Committed")
            .client_streaming()
            .server_streaming(),
        method("petition", "Petition", "Petition", "Ruling"),
        method("read_index", "ReadIndex", "Nothing", "ReadIndex"),
    ];
    let service = Service::builder().package("latchq.peer.v1").name("Peer");
    Builder::new().compile(&[methods
        .into_iter()
        .fold(service, |service, method| service.method(method.build()))
        .build()]);
}
