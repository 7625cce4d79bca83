//! Distance between nodes, on kernels without netem: TCP relays that hold every byte back for a while.
//!
//! They run on threads of their own, because Tokio's timer is as coarse as the delay itself.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use latchq::LocalCluster;

use crate::rig::{millis, percentile};

const CHUNK_BYTES: usize = 256 * 1024;

/// It takes connections until it is dropped. Each one lasts until its ends close it.
pub struct Relay {
    address: SocketAddr,
    dropped: Arc<AtomicBool>,
}

/// Rewires a cluster that has not started, so that its peers reach each node through a relay.
pub fn delay_peers(cluster: &mut LocalCluster, round_trip: Duration) -> Result<Vec<Relay>> {
    let mut relays = Vec::new();
    let mut peers = Vec::new();
    for node in &cluster.nodes {
        let relay = Relay::start(node.peer_address, round_trip)?;
        peers.push(format!("{}={}", node.name, relay.address));
        relays.push(relay);
    }
    for node in &mut cluster.nodes {
        node.peers[1] = peers.join(",");
    }
    Ok(relays)
}

/// The median time of an echo through an idle relay, which is above `round_trip` because sleeps overshoot. It blocks.
pub fn measured_millis(round_trip: Duration) -> Result<f64> {
    const ECHOES: usize = 200;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let relay = Relay::start(listener.local_addr()?, round_trip)?;
    let mut near = TcpStream::connect(relay.address)?;
    let (mut far, _) = listener.accept()?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    let mut byte = [0u8];
    let mut times = Vec::new();
    for _ in 0..ECHOES {
        let sent = Instant::now();
        near.write_all(&byte)?;
        far.read_exact(&mut byte)?;
        far.write_all(&byte)?;
        near.read_exact(&mut byte)?;
        times.push(millis(sent.elapsed()));
    }
    Ok(percentile(times, 50))
}

impl Relay {
    fn start(target: SocketAddr, round_trip: Duration) -> Result<Relay> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let relay = Relay {
            address: listener.local_addr()?,
            dropped: Arc::default(),
        };
        let dropped = relay.dropped.clone();
        thread::spawn(move || {
            for inbound in listener.incoming().take_while(|_| !dropped.load(SeqCst)).flatten() {
                // If the target is not up yet, the caller sees its connection close, and tries again.
                let _ = connect(&inbound, target, round_trip / 2);
            }
        });
        Ok(relay)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.dropped.store(true, SeqCst);
        // Wakes the thread that waits in `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

fn connect(inbound: &TcpStream, target: SocketAddr, one_way: Duration) -> io::Result<()> {
    let outbound = TcpStream::connect(target)?;
    for (from, to) in [(inbound, &outbound), (&outbound, inbound)] {
        to.set_nodelay(true)?;
        carry(from.try_clone()?, to.try_clone()?, one_way);
    }
    Ok(())
}

/// One thread reads on while the other waits, so the delay caps no bandwidth. HTTP/2's windows bound what lies between.
fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    let (departures, in_transit) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if departures
                .send((Instant::now() + delay, buffer[..length].to_vec()))
                .is_err()
            {
                break;
            }
        }
    });
    thread::spawn(move || {
        for (due, chunk) in in_transit {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&chunk).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}
