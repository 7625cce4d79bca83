//! Real `latchq` processes, with real disks and sockets. Each cluster has a loopback address of its own.

mod api;
mod dead_letters;
mod failover;
mod handlers;
mod harness;
mod journal;
mod latches;
mod node_pools;
mod pause;
mod pools;
mod proxy;
mod publishing;
mod queues;
mod starting;
