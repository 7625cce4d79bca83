//! Nodes, clients and directories of different releases.

mod first_release;
mod next_release;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use latchq_client::api::cluster_service_client::ClusterServiceClient;
use latchq_client::api::{GetStatusRequest, SetQueueResponse};
use latchq_proto::release::{HEADER, RELEASE};

use crate::api::connect;
use crate::harness::*;
use crate::killed_clusters::planned_from;

fn built(folder: &str) -> PathBuf {
    let program = Path::new(LATCHQ).with_file_name(format!("../{folder}/latchq"));
    assert!(program.exists(), "{} is not built", program.display());
    program
}

impl Cluster {
    async fn lead_from(&self, index: usize) {
        let name = &self.nodes[index].name;
        eventually(async || self.client().transfer_leader(Some(name)).await.is_ok()).await;
    }
}

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in std::fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(contents(&path));
            files.insert(path, Vec::new());
        } else {
            files.insert(path.clone(), std::fs::read(path).unwrap());
        }
    }
    files
}

/// Starts a stopped node, which must refuse its directory, and leave it as it was.
async fn assert_refuses_untouched(cluster: &mut Cluster, index: usize, program: &Path, saying: &str) {
    let node = &mut cluster.nodes[index];
    let before = contents(&node.dir);
    let own_program = std::mem::replace(&mut node.program, program.to_owned());
    node.start().unwrap();
    assert_eq!(soon(node.exit()).await.unwrap().code(), Some(1));
    let output = node.output();
    assert!(output.lines().last().unwrap().contains(saying), "{output}");
    assert!(contents(&node.dir) == before, "the directory has changed");
    node.program = own_program;
}

#[tokio::test]
async fn status_and_the_doctor_show_each_release_and_the_rules() {
    let cluster = Cluster::of(3).await;
    let status = cluster.json("status").await;
    assert_eq!(status["rules"], 2);
    for node in status["nodes"].as_array().unwrap() {
        assert_eq!((&node["release"], &node["newest_rules"]), (&RELEASE.into(), &2.into()));
    }
    let said = cluster.run("doctor").await.ok();
    assert!(
        said.contains(&format!("Releases: {RELEASE} on n1, n2, n3. Rules in force: 2.")),
        "{said}"
    );
}

#[tokio::test]
async fn a_client_library_that_has_no_protocol_in_common_is_told_so() {
    let cluster = Cluster::of(1).await;
    let mut service = ClusterServiceClient::new(connect(&cluster, 0).await);
    let mut call_as = async |library: &str| {
        let mut request = tonic::Request::new(GetStatusRequest {});
        request.metadata_mut().insert(HEADER, library.parse().unwrap());
        let answer = service.get_status(request).await;
        answer.map(drop).map_err(|status| status.message().to_owned())
    };
    assert_eq!(call_as("0.3.0 1-2").await, Ok(()));
    let refusal = |library, whom| {
        Err(format!(
            "client library {library} cannot work with this node's latchq {RELEASE}; upgrade {whom}"
        ))
    };
    assert_eq!(call_as("0.9.0 2-3").await, refusal("0.9.0", "the nodes"));
    assert_eq!(call_as("0.0.1 0-0").await, refusal("0.0.1", "the library"));
}

#[tokio::test]
async fn a_queue_setting_of_a_later_release_is_refused_and_not_skipped() {
    #[derive(prost::Message)]
    struct LaterSettings {
        #[prost(uint32, optional, tag = "1")]
        max_attempts: Option<u32>,
        #[prost(uint32, optional, tag = "4")]
        max_in_flight: Option<u32>,
        #[prost(uint32, optional, tag = "99")]
        later: Option<u32>,
    }
    #[derive(prost::Message)]
    struct LaterRequest {
        #[prost(string, tag = "2")]
        queue: String,
        #[prost(message, optional, tag = "3")]
        settings: Option<LaterSettings>,
    }

    let cluster = Cluster::of(1).await;
    let mut grpc = tonic::client::Grpc::new(connect(&cluster, 0).await);
    let mut set_queue = async |max_attempts, later| {
        let request = LaterRequest {
            queue: "orders".into(),
            settings: Some(LaterSettings {
                max_attempts: Some(max_attempts),
                max_in_flight: Some(0),
                later,
            }),
        };
        let path = "/latchq.v1.QueueService/SetQueue".parse().unwrap();
        let codec = tonic_prost::ProstCodec::<_, SetQueueResponse>::default();
        grpc.ready().await.unwrap();
        grpc.unary(tonic::Request::new(request), path, codec).await
    };
    set_queue(3, None).await.unwrap();
    let refusal = set_queue(4, Some(0)).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Unimplemented);
    assert!(refusal.message().contains("no queue setting with the number 99"));
    assert_eq!(cluster.json("queue show orders").await["settings"]["max_attempts"], 3);
}

#[tokio::test]
async fn a_directory_of_format_1_whose_log_is_elsewhere_is_refused_before_its_upgrade_begins() {
    let mut cluster = planned_from(1);
    std::fs::rename(cluster.path("n1/log"), cluster.path("fast-disk")).unwrap();
    std::os::unix::fs::symlink("../fast-disk", cluster.path("n1/log")).unwrap();
    assert_refuses_untouched(&mut cluster, 0, Path::new(LATCHQ), "n1/log is a link or a mount").await;

    std::fs::remove_file(cluster.path("n1/log")).unwrap();
    std::fs::rename(cluster.path("fast-disk"), cluster.path("n1/log")).unwrap();
    cluster.start().await.unwrap();
    // The old names are free afterwards.
    cluster.stop().await.unwrap();
    cluster.write("n1/log", "a supervisor's log");
    cluster.start().await.unwrap();
}
