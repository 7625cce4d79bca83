//! TLS, tokens and roles.

use std::os::unix::fs::PermissionsExt;

use latchq_client::{Access, Client, Error};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic::{Code, Request};

use crate::api::method_paths;
use crate::harness::*;

fn client_with(cluster: &Cluster, token: &str) -> Client {
    let access = Access {
        token: Some(cluster.read(&format!("credentials/{token}.token"))),
        ..cluster.nodes[0].access.clone()
    };
    Client::with_access(&cluster.addresses(), &access).unwrap()
}

async fn add_token(cluster: &Cluster, flags: &str) {
    let before: Vec<_> = cluster
        .nodes
        .iter()
        .map(|node| node.output().matches("reloaded the tokens").count())
        .collect();
    cluster
        .run(&format!("credentials token credentials {flags}"))
        .await
        .ok();
    eventually(async || {
        cluster
            .nodes
            .iter()
            .zip(&before)
            .all(|(node, before)| node.output().matches("reloaded the tokens").count() > *before)
    })
    .await;
}

/// Sends an empty request, which any method can decode, and returns the status that it opens with.
async fn call(channel: &Channel, path: &str, token: Option<&str>) -> Code {
    let mut grpc = tonic::client::Grpc::new(channel.clone());
    let mut request = Request::new(tokio_stream::once(()));
    if let Some(token) = token {
        request
            .metadata_mut()
            .insert("authorization", format!("Bearer {}", token.trim()).parse().unwrap());
    }
    grpc.ready().await.unwrap();
    let answer = grpc
        .streaming(
            request,
            PathAndQuery::try_from(path).unwrap(),
            tonic_prost::ProstCodec::<(), ()>::default(),
        )
        .await;
    answer.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn every_call_is_refused_with_no_token_a_wrong_token_or_the_wrong_role() {
    let cluster = Cluster::plan(1).secured().started().await;
    let roles = ["publish", "consume", "read-only"];
    for role in roles {
        add_token(&cluster, &format!("{role} --role {role}")).await;
    }
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(cluster.read("credentials/ca.pem")));
    let channel = Channel::from_shared(format!("https://{}", cluster.nodes[0].address))
        .unwrap()
        .tls_config(tls)
        .unwrap()
        .connect_lazy();

    let mut allowed = [Vec::new(), Vec::new(), Vec::new()];
    for path in method_paths() {
        assert_eq!(
            [
                call(&channel, &path, None).await,
                call(&channel, &path, Some("lq_wrong")).await
            ],
            [Code::Unauthenticated; 2],
            "{path}"
        );
        for (role, allowed) in roles.iter().zip(&mut allowed) {
            if call(
                &channel,
                &path,
                Some(&cluster.read(&format!("credentials/{role}.token"))),
            )
            .await
                != Code::PermissionDenied
            {
                allowed.push(path.rsplit('/').next().unwrap().to_owned());
            }
        }
    }
    let expected = [
        "Publish OpenProducer Produce",
        "Receive Extend Settle Work Leave CreateLatch Arrive GetLatch WatchLatch GetQueue",
        "WatchDrain GetLatch ListLatches WatchLatch GetHistory ListQueues GetQueue PeekQueue WaitJob \
         SummarizeDead ListDead ListTopics GetStatus Diagnose ListPools CanStop",
    ];
    assert_eq!(allowed.map(|methods| methods.join(" ")), expected);
}

#[tokio::test]
async fn a_token_reaches_only_its_prefixes_signs_the_history_and_can_be_revoked() {
    let cluster = Cluster::plan(3).secured().started().await;
    add_token(&cluster, "shop --role operate --prefix shop.").await;
    cluster.run("publish bank.wires m1").await.ok();
    let shop = client_with(&cluster, "shop");
    let (own, others) = tokio::join!(shop.publish("shop.orders", "m1"), shop.publish("bank.wires", "m2"));
    assert!(own.is_ok() && matches!(others, Err(Error::Denied(_))), "{others:?}");
    assert!(matches!(
        shop.worker().handle("bank.wires", async |_| ()).start().await,
        Err(Error::Denied(_))
    ));
    assert_eq!(shop.queues().await.unwrap().len(), 1);
    for line in [
        "pause bank.wires",
        "pause --cluster",
        "queue peek bank.wires",
        "topic subscribe bank.events shop.orders",
        "backup saved",
    ] {
        cluster
            .run(&format!("{line} --token-file credentials/shop.token"))
            .await
            .failed(1, "token shop reaches only");
    }

    cluster
        .run("pause shop.orders --token-file credentials/shop.token")
        .await
        .ok();
    let held = &cluster.json("latch history").await[0];
    assert_eq!([&held["hold"], &held["by"]], ["ann", "shop"]);

    let worker = shop.worker().handle("shop.orders", async |_| ()).start().await.unwrap();
    let secret = cluster.read("credentials/shop.token");
    assert!(!cluster.read("credentials/tokens.json").contains(secret.trim()));
    cluster.run("credentials revoke credentials shop --yes").await.ok();
    assert!(matches!(soon(worker.stopped()).await, Err(Error::Denied(_))));
    assert!(cluster.nodes.iter().all(|node| !node.output().contains("lq_")));
    for file in std::fs::read_dir(cluster.path("credentials"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .chain([cluster.nodes[0].dir.clone()])
    {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
}

#[tokio::test]
async fn clients_need_tls_unless_it_is_turned_off_and_always_a_token_and_the_nodes_own_pool_needs_neither() {
    let mut cluster = Cluster::plan(3).secured();
    let config = cluster.write("node.toml", "[[handler]]\nqueue = 'orders'\ncommand = ['true']");
    cluster.nodes[0].flags.extend(["--config".into(), config.into()]);
    let mut cluster = cluster.started().await;
    cluster.run("publish orders m1").await.ok();
    cluster.queue_until("orders", |queue| queue.done == 1).await;
    let plaintext = format!("status --server http://{}", cluster.nodes[1].address);
    cluster.run(&plaintext).await.failed(1, "--ca-file");

    cluster.nodes[1].end(latchq::Signal::SIGTERM).await.unwrap();
    cluster.nodes[1].flags.push("--plaintext-clients".into());
    cluster.nodes[1].start().unwrap();
    eventually(async || cluster.run(&plaintext).await.code == Some(0)).await;
    Process(
        cluster
            .command(&plaintext, &[])
            .env_remove("LATCHQ_TOKEN")
            .spawn()
            .unwrap(),
    )
    .ended()
    .await
    .failed(1, "needs a token");
}

/// Makes `NAME.pem` and `NAME.key` with OpenSSL, as an operator's own CA would.
fn openssl(cluster: &Cluster, name: &str, extensions: &str) {
    let signer = if name == "ca" {
        ""
    } else {
        "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    };
    let line = format!(
        "req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem {signer} {extensions}"
    );
    let made = std::process::Command::new("openssl")
        .args(line.split_whitespace())
        .current_dir(cluster.path("own"))
        .output()
        .unwrap();
    assert!(made.status.success(), "{made:?}");
}

#[tokio::test]
async fn an_operators_own_certificates_are_taken_up_without_a_restart_and_only_a_nodes_is_a_peer() {
    let mut cluster = Cluster::plan(3).secured().started().await;
    std::fs::create_dir(cluster.path("own")).unwrap();
    openssl(&cluster, "ca", "");
    openssl(&cluster, "web", "-addext subjectAltName=DNS:web");
    cluster.write("credentials/n1.pem", "not a certificate");
    eventually(async || cluster.nodes[0].output().contains("the certificates stay as they were")).await;
    cluster
        .run(&format!("status --server {}", cluster.nodes[0].address))
        .await
        .ok();

    for node in ["n1", "n2", "n3"] {
        openssl(
            &cluster,
            node,
            &format!(
                "-addext subjectAltName=DNS:latchq-node,IP:{}",
                cluster.nodes[0].address.ip()
            ),
        );
    }
    for file in ["ca.pem", "n1.pem", "n1.key", "n2.pem", "n2.key", "n3.pem", "n3.key"] {
        cluster.write(&format!("credentials/{file}"), cluster.read(&format!("own/{file}")));
    }
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| node.access.ca != Some(cluster.read("own/ca.pem")))
    );
    let ca = cluster.read("own/ca.pem");
    cluster
        .nodes
        .iter_mut()
        .for_each(|node| node.access.ca = Some(ca.clone()));
    soon(cluster.start()).await.unwrap();
    cluster.kill_leader().await;
    cluster.run("publish orders m1").await.ok();

    let peer = cluster.nodes[cluster.leader().await.unwrap()].peer_address;
    for (holder, is_peer) in [(Some("n1"), true), (Some("web"), false), (None, false)] {
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&ca))
            .domain_name("latchq-node");
        let identity = holder.map(|name| {
            Identity::from_pem(
                cluster.read(&format!("own/{name}.pem")),
                cluster.read(&format!("own/{name}.key")),
            )
        });
        let channel = Channel::from_shared(format!("https://{peer}"))
            .unwrap()
            .tls_config(identity.into_iter().fold(tls, ClientTlsConfig::identity));
        assert_eq!(
            call(&channel.unwrap().connect_lazy(), "/no.Such/Method", None).await == Code::Unimplemented,
            is_peer,
            "{holder:?}"
        );
    }
}
