//! Looking at workers' pools, and tuning them while they run.

use latchq_proto::v1::cluster_service_client::ClusterServiceClient;
use latchq_proto::v1::{ListPoolsRequest, Pool, PoolOverride, SetPoolRequest};

use crate::client::{call, request_id};
use crate::{Client, Error};

impl Client {
    /// The pool of every registered worker.
    pub async fn pools(&self) -> Result<Vec<Pool>, Error> {
        let response = call!(self, ClusterServiceClient::list_pools, ListPoolsRequest {}).await?;
        Ok(response.pools)
    }

    /// Changes the limits of a worker's pool, or of one consumer in it. It interrupts no handler, and stays with the
    /// worker's name across restarts. `reset` first goes back to the worker's own limits.
    ///
    /// ```
    /// use latchq_client::api::PoolOverride;
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// # let bill = async |_: latchq_client::Delivery| {};
    /// let worker = client.worker().name("shop").max(16).handle("orders", bill).start().await?;
    ///
    /// let wider = PoolOverride { max: Some(64), ..Default::default() };
    /// client.set_pool("shop", wider.clone(), false).await?;
    /// assert_eq!(client.pools().await?[0].r#override, Some(wider));
    /// # worker.stop().await?;
    /// # Ok(node.stop().await?) }
    /// ```
    pub async fn set_pool(&self, worker: &str, change: PoolOverride, reset: bool) -> Result<(), Error> {
        let request = SetPoolRequest {
            request_id: request_id(),
            worker: worker.to_owned(),
            change: Some(change),
            reset,
        };
        call!(self, ClusterServiceClient::set_pool, request).await?;
        Ok(())
    }
}
