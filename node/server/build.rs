//! The peer service. It is private, so it is declared here, and its messages are the types in `peer`.

use tonic_build::manual::{Builder, Method, MethodBuilder, Service};

fn method(name: &str, route: &str, request: &str, response: &str) -> MethodBuilder {
    Method::builder()
        .name(name)
        .route_name(route)
        .input_type(format!("super::{request}"))
        .output_type(format!("super::{response}"))
        .codec_path("super::Cbor")
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let methods = [
        // To a node.
        method("probe", "Probe", "Hello", "Probed"),
        method("accept", "Accept", "Founding", "Nothing"),
        method("watch_pools", "WatchPools", "Nothing", "PoolReading").server_streaming(),
        // To a group on a node.
        method("vote", "Vote", "Ballot", "Voted"),
        method("heartbeat", "Heartbeat", "Append", "Appended"),
        method("replicate", "Replicate", "Append", "Replicated")
            .client_streaming()
            .server_streaming(),
        method("install", "Install", "SnapshotPiece", "Installed").client_streaming(),
        method("take_over", "TakeOver", "Handover", "HandedOver"),
        method("check_leader", "CheckLeader", "Nothing", "LeaderCheck"),
        method("forward", "Forward", "Forwarded", "Committed")
            .client_streaming()
            .server_streaming(),
        method("read_index", "ReadIndex", "Nothing", "ReadIndex"),
        method("membership", "Membership", "MembershipRequest", "MembershipResponse"),
    ];
    let mut service = Service::builder().package("latchq.peer.v2").name("Peer");
    for method in methods {
        service = service.method(method.build());
    }
    Builder::new().compile(&[service.build()]);
}
