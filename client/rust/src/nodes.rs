//! The cluster's nodes, and backups.

use std::time::Duration;

use latchq_proto::millis;
use latchq_proto::v1::cluster_service_client::ClusterServiceClient;
use latchq_proto::v1::*;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::client::call;
use crate::connection::service;
use crate::{Client, Error};

impl Client {
    /// The nodes and their roles. It answers without a quorum too, with no leader.
    ///
    /// ```
    /// use latchq_client::api::Role;
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// // This cluster has one node.
    /// let status = client.status().await?;
    /// assert_eq!(status.nodes[0].role(), Role::Leader);
    /// assert_eq!(status.leader.as_ref(), Some(&status.nodes[0].name));
    /// # Ok(node.stop().await?) }
    /// ```
    pub async fn status(&self) -> Result<GetStatusResponse, Error> {
        call!(self, ClusterServiceClient::get_status, GetStatusRequest {}).await
    }

    /// What is wrong or badly tuned, worst first, as `latchq doctor` prints it. A hold with no timer is reported once
    /// it is `hold_age` old, by default 30 minutes.
    pub async fn diagnose(&self, hold_age: Option<Duration>) -> Result<DiagnoseResponse, Error> {
        let request = DiagnoseRequest {
            hold_age_ms: hold_age.map(millis),
        };
        call!(self, ClusterServiceClient::diagnose, request).await
    }

    /// Whether the node that answers is a caught-up voter that knows a leader. It needs no token.
    pub async fn is_ready(&self) -> Result<bool, Error> {
        let request = tonic_health::pb::HealthCheckRequest::default();
        let response = call!(self, HealthClient::check, request).await?;
        Ok(response.status() == ServingStatus::Serving)
    }

    /// Takes a node out of the cluster for good. It is refused if the rest would have no quorum.
    pub async fn remove_node(&self, node: &str) -> Result<(), Error> {
        let was_member = self.status().await?.nodes.iter().any(|member| member.name == node);
        let request = RemoveNodeRequest { node: node.to_owned() };
        match call!(self, ClusterServiceClient::remove_node, request).await {
            Ok(_) => Ok(()),
            // An earlier try removed it, and its answer was lost.
            Err(Error::NotFound(_)) if was_member => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Hands the leadership to a node, or to the follower that is furthest along, and returns the new leader's name.
    pub async fn transfer_leader(&self, node: Option<&str>) -> Result<String, Error> {
        let request = TransferLeaderRequest {
            node: node.unwrap_or_default().to_owned(),
        };
        let response = call!(self, ClusterServiceClient::transfer_leader, request).await?;
        Ok(response.leader)
    }

    /// Fails with [`Error::Refused`] unless a majority would be up and caught up without this node.
    pub async fn can_stop(&self, node: &str) -> Result<(), Error> {
        let request = CanStopRequest { node: node.to_owned() };
        call!(self, ClusterServiceClient::can_stop, request).await?;
        Ok(())
    }

    /// Writes a backup that holds everything confirmed before the call. `progress` sees the bytes written, and about
    /// how many there will be. After an error, what was written is of no use.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("latchq.backup");
    /// let mut file = tokio::fs::File::create(&path).await?;
    /// client.backup(&mut file, |written, total| println!("{written} of about {total} bytes")).await?;
    /// file.sync_all().await?;
    /// assert!(std::fs::read(&path)?.starts_with(b"latchq backup"));
    /// # Ok(node.stop().await?) }
    /// ```
    pub async fn backup(
        &self,
        mut to: impl AsyncWrite + Unpin,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<(), Error> {
        let open = async |channel, request| service!(ClusterServiceClient, channel).backup(request).await;
        let mut pieces = self.connection.call(BackupRequest {}, open).await?;
        let mut written = 0;
        let unwritable = |error| Error::Refused(format!("cannot write the backup: {error}"));
        while let Some(piece) = pieces.message().await? {
            to.write_all(&piece.data).await.map_err(unwritable)?;
            written += piece.data.len() as u64;
            progress(written, piece.total_bytes);
        }
        to.flush().await.map_err(unwritable)
    }
}
