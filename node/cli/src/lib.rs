//! What `latchq dev`, the demo, the tests and the benchmarks share: a local cluster, and a load to put on it.

mod load;
mod local;

pub use load::{Noise, publish_windowed};
pub use local::{LocalCluster, LocalNode, Signal};
