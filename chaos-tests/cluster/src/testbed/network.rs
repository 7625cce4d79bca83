//! Every connection between two processes goes through a relay, which holds or delays each direction on its own.
//!
//! A host is the last byte of a process's loopback address.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::run_tool;

pub type Host = u8;

#[derive(Default)]
pub struct Conditions {
    /// From and to. Nothing gets through until the cut heals, as with TCP when packets are dropped.
    pub cut: BTreeSet<(Host, Host)>,
    /// Those that are cut for part of the time, and whether that is now.
    pub flapping: BTreeSet<(Host, Host)>,
    pub is_flap_down: bool,
    pub delay: Duration,
    /// Raising it breaks every connection.
    pub resets: u64,
}

#[derive(Default)]
pub struct Network {
    pub conditions: watch::Sender<Conditions>,
    /// How many pieces have been held or delayed, and connections reset.
    pub disturbed: Arc<AtomicU64>,
    listeners: BTreeMap<Host, JoinSet<()>>,
    pub flappers: JoinSet<()>,
    loses_packets: bool,
}

fn host_of(address: SocketAddr) -> Host {
    if let IpAddr::V4(ip) = address.ip() {
        ip.octets()[3]
    } else {
        0
    }
}

impl Network {
    /// Relays from each first address to its second, unless the host has its relays.
    pub async fn listen(&mut self, routes: [(SocketAddr, SocketAddr); 2]) -> Result<()> {
        let relays = self.listeners.entry(host_of(routes[0].0)).or_default();
        for (public, private) in routes.into_iter().skip(relays.len()) {
            let listener = TcpListener::bind(public).await?;
            let conditions = self.conditions.clone();
            let disturbed = self.disturbed.clone();
            relays.spawn(async move {
                let mut connections = JoinSet::new();
                while let Ok((caller, from)) = listener.accept().await {
                    let ends = (host_of(from), host_of(private));
                    connections.spawn(relay(caller, private, ends, conditions.subscribe(), disturbed.clone()));
                    while connections.try_join_next().is_some() {}
                }
            });
        }
        Ok(())
    }

    /// Connections to the host are broken, and then refused.
    pub async fn refuse(&mut self, host: Host) {
        self.listeners.entry(host).or_default().shutdown().await;
    }

    /// The kernel drops this share of the packets to and from a port. It needs root.
    pub fn lose_packets(&mut self, port: u16, share: f64) -> Result<()> {
        self.loses_packets = true;
        for side in ["--dport", "--sport"] {
            let rule =
                format!("-A INPUT -p tcp {side} {port} -m statistic --mode random --probability {share} -j DROP");
            run_tool("iptables", &Vec::from_iter(rule.split(' ')))?;
        }
        Ok(())
    }

    pub fn packets_lost(&self) -> Result<u64> {
        let rules = run_tool("iptables", &["-nvxL", "INPUT"])?;
        Ok(rules
            .lines()
            .filter_map(|rule| rule.split_whitespace().next()?.parse::<u64>().ok())
            .sum())
    }

    pub async fn heal(&mut self) -> Result<()> {
        self.flappers.shutdown().await;
        self.conditions.send_modify(|now| {
            *now = Conditions {
                resets: now.resets,
                ..Conditions::default()
            }
        });
        if std::mem::take(&mut self.loses_packets) {
            run_tool("iptables", &["-F", "INPUT"])?;
        }
        Ok(())
    }
}

async fn relay(
    mut caller: TcpStream,
    to: SocketAddr,
    ends: (Host, Host),
    mut conditions: watch::Receiver<Conditions>,
    disturbed: Arc<AtomicU64>,
) -> io::Result<()> {
    let mut callee = TcpStream::connect(to).await?;
    let resets = conditions.borrow().resets;
    caller.set_nodelay(true)?;
    callee.set_nodelay(true)?;
    let (caller_says, caller_hears) = caller.split();
    let (callee_says, callee_hears) = callee.split();
    tokio::select! {
        ended = carry(caller_says, callee_hears, ends, conditions.clone(), &disturbed) => ended,
        ended = carry(callee_says, caller_hears, (ends.1, ends.0), conditions.clone(), &disturbed) => ended,
        _ = conditions.wait_for(|now| now.resets > resets) => {
            disturbed.fetch_add(1, Relaxed);
            Ok(())
        }
    }
}

/// An empty piece is the end of the stream, which a cut holds up like any other.
async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    link: (Host, Host),
    mut conditions: watch::Receiver<Conditions>,
    disturbed: &AtomicU64,
) -> io::Result<()> {
    let (sender, mut pieces) = mpsc::channel(256);
    let reading = async {
        loop {
            let mut piece = Vec::with_capacity(16 << 10);
            let is_end = from.read_buf(&mut piece).await.unwrap_or(0) == 0;
            if sender.send((Instant::now(), piece)).await.is_err() || is_end {
                return std::future::pending().await;
            }
        }
    };
    let is_open = |now: &Conditions| !(now.cut.contains(&link) || (now.is_flap_down && now.flapping.contains(&link)));
    let writing = async {
        while let Some((read_at, piece)) = pieces.recv().await {
            let delay = conditions.borrow().delay;
            if !delay.is_zero() || !is_open(&conditions.borrow()) {
                disturbed.fetch_add(1, Relaxed);
                sleep_until(read_at + delay).await;
                conditions.wait_for(is_open).await.map(drop).map_err(io::Error::other)?;
            }
            if piece.is_empty() {
                break;
            }
            to.write_all(&piece).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = reading => ended,
        ended = writing => ended,
    }
}
