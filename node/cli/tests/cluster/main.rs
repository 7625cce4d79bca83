//! Real `latchq` processes, with real disks and sockets. Each cluster has a loopback address of its own.

mod api;
mod backups;
mod dead_letters;
mod disks;
mod doctor;
mod failover;
mod formats;
mod handlers;
mod harness;
mod hostile;
mod journal;
mod killed_clusters;
mod latches;
mod membership;
mod node_pools;
mod pause;
mod pools;
mod proxy;
mod publishing;
mod queues;
mod security;
mod starting;
mod traces;
mod unary;
mod upgrades;
mod web;
