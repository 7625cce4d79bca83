//! One run: rounds of faults, an ending on a bare majority, and the verdict.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use latchq_client::api::{DeadFilter, Queue};
use latchq_client::{Client, Word};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use crate::checks;
use crate::faults::{self, Fault};
use crate::history::{self, Event, Remaining, name_of};
use crate::testbed::{PATIENCE, Testbed};
use crate::traffic::{PARKED, QUEUES, Traffic, handlers};

/// How many times a fault may fail to fire before the run does.
const TRIES: usize = 6;
/// How much longer a round lasts for the sake of a fault that has not fired yet.
const EVIDENCE_WAIT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Plan {
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How long to inject faults. The run goes on past it until each kind has fired
    #[arg(long, default_value = "1m")]
    duration: humantime::Duration,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(3..=7))]
    nodes: u16,
    /// The kinds of fault; by default all
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// A `latchq` that the nodes start with. They swap it for this build's and back, and end on this build's
    #[arg(long, value_name = "PROGRAM")]
    previous_release: Option<PathBuf>,
    /// Where the run makes its folder, which stays if it fails
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    out: PathBuf,
}

#[derive(Default)]
struct Count {
    injected: usize,
    fired: usize,
}

type Tally = BTreeMap<Fault, Count>;

pub async fn run(mut plan: Plan, has_root: bool) -> Result<()> {
    if plan.faults.is_empty() {
        plan.faults = Fault::value_variants().into();
    }
    for skipped in plan.faults.extract_if(.., |fault| fault.needs_root() && !has_root) {
        println!("skipping {}, which needs root", skipped.name());
    }
    if plan.previous_release.is_none() && plan.faults.contains(&Fault::SwapBinary) {
        println!("skipping swap-binary, which needs --previous-release");
        plan.faults.retain(|fault| *fault != Fault::SwapBinary);
    }
    if plan.faults.is_empty() {
        return Ok(());
    }
    std::fs::create_dir_all(&plan.out)?;
    let prefix = format!("latchq-chaos-{}-", plan.seed);
    let dir = tempfile::Builder::new()
        .prefix(&prefix)
        .tempdir_in(plan.out.canonicalize()?)?
        .keep();
    std::fs::write(dir.join("command"), Vec::from_iter(std::env::args()).join(" ") + "\n")?;

    let ran = exercise(&plan, &dir).await;
    let events = history::read(&dir)?;
    let report = checks::check(&events, ran.is_ok());
    let mut failures: Vec<_> = ran
        .err()
        .map(|error| format!("{error:#}"))
        .into_iter()
        .chain(report.violations)
        .collect();
    failures.extend(panics_logged(&dir)?);
    println!("{}", report.summary);
    if failures.is_empty() {
        println!("seed {} kept every promise", plan.seed);
        return Ok(std::fs::remove_dir_all(dir)?);
    }
    let failures = failures.join("\n");
    std::fs::write(
        dir.join("timeline.txt"),
        format!("{failures}\n\n{}", history::timeline(&events, &report.suspects)),
    )?;
    Err(anyhow!(
        "seed {} failed; its logs, history and timeline are in {}\n{failures}",
        plan.seed,
        dir.display()
    ))
}

/// The first from each process.
fn panics_logged(dir: &Path) -> Result<Vec<String>> {
    let files = std::fs::read_dir(dir)?.flatten().map(|entry| entry.path());
    let mut panics = Vec::new();
    for log in files.filter(|path| path.extension() == Some("log".as_ref())) {
        let text = std::fs::read_to_string(&log)?;
        let first = text.lines().find(|line| line.contains("panicked"));
        panics.extend(first.map(|line| format!("{}: {line}", log.display())));
    }
    Ok(panics)
}

async fn exercise(plan: &Plan, dir: &Path) -> Result<()> {
    let mut rng = SmallRng::seed_from_u64(plan.seed);
    let own_disks = plan.faults.iter().any(|it| it.needs_own_disks());
    let mut testbed = Testbed::start(dir, plan.nodes, own_disks, plan.previous_release.as_deref()).await?;
    let mut traffic = Traffic::start(&testbed, &mut rng).await?;
    let mut tally: Tally = plan.faults.iter().map(|fault| (*fault, Count::default())).collect();
    let began = Instant::now();
    let mut deck = Vec::new();
    loop {
        if began.elapsed() >= *plan.duration {
            deck = tally
                .iter()
                .filter(|(_, count)| count.fired == 0)
                .map(|(fault, _)| *fault)
                .collect();
            let unfired = deck.iter().find(|fault| tally[fault].injected >= TRIES);
            ensure!(unfired.is_none(), "the fault {unfired:?} never fired");
            if deck.is_empty() {
                break;
            }
        } else if deck.is_empty() {
            deck.clone_from(&plan.faults);
        }
        sleep(Duration::from_millis(rng.random_range(300..1500))).await;
        // The last third of the faults meet the end of the upgrade, and the new rules.
        testbed.releases.is_time_to_finish = began.elapsed() >= *plan.duration * 2 / 3;
        round(&mut testbed, deal(&mut deck, &mut rng), &mut tally, &mut rng).await?;
    }
    if plan.previous_release.is_some() {
        testbed.finish_upgrade().await?;
    }
    let kinds: Vec<_> = tally
        .iter()
        .map(|(fault, count)| format!("{} {}", fault.name(), count.fired))
        .collect();
    let fired: usize = tally.values().map(|count| count.fired).sum();
    println!(
        "{fired} faults fired in {} s, on {} nodes: {}",
        began.elapsed().as_secs(),
        plan.nodes,
        kinds.join(", ")
    );

    leave_a_bare_majority(&mut testbed, plan, &mut rng).await?;
    traffic.stop().await?;
    std::fs::write(dir.join(handlers::HURRY), "")?;
    let client = testbed.cluster.client();
    let stopped = Instant::now();
    drain(&testbed, &client).await?;
    println!("the backlog drained on a bare majority in {:.1?}", stopped.elapsed());
    testbed.heal().await?;
    record_ending(&testbed, &client)
        .await
        .context("cannot read the final state")?;
    checks::compare_replicas(&mut testbed).await
}

/// Up to three faults that may be combined, in the order in which to inject them.
fn deal(deck: &mut Vec<Fault>, rng: &mut SmallRng) -> Vec<Fault> {
    deck.shuffle(rng);
    let size = rng.random_range(1..=3);
    let mut hand = Vec::<Fault>::new();
    deck.retain(|fault| {
        let clashes = |other: &Fault| {
            (fault.loses_a_disk() && other.loses_a_disk()) || (fault.needs_progress() && other.needs_progress())
        };
        let is_dealt = hand.len() < size && !hand.iter().any(clashes);
        hand.extend(is_dealt.then_some(*fault));
        !is_dealt
    });
    hand.sort_by_key(|fault| !fault.needs_progress());
    hand
}

async fn round(testbed: &mut Testbed, hand: Vec<Fault>, tally: &mut Tally, rng: &mut SmallRng) -> Result<()> {
    let mut awaited = Vec::new();
    let mut lasts = Duration::ZERO;
    for fault in hand {
        lasts = lasts.max(fault.lasts(rng));
        let evidence = fault
            .inject(testbed, rng)
            .await
            .with_context(|| format!("during {}", fault.name()))?;
        tally.entry(fault).or_default().injected += 1;
        awaited.push((fault, evidence));
        sleep(Duration::from_millis(rng.random_range(0..400))).await;
    }
    let began = Instant::now();
    while began.elapsed()
        < lasts
            + if awaited.is_empty() {
                Duration::ZERO
            } else {
                EVIDENCE_WAIT
            }
    {
        for (fault, evidence) in std::mem::take(&mut awaited) {
            match evidence.is_in(testbed)? {
                true => tally.entry(fault).or_default().fired += 1,
                false => awaited.push((fault, evidence)),
            }
        }
        testbed.reap().await?;
        sleep(Duration::from_millis(50)).await;
    }
    testbed.heal().await
}

/// The largest minority, with the leader in it, is cut off, or stays down after all are killed.
async fn leave_a_bare_majority(testbed: &mut Testbed, plan: &Plan, rng: &mut SmallRng) -> Result<()> {
    let mut nodes = Vec::from_iter(0..testbed.machines.len());
    nodes.rotate_left(testbed.leader().await.unwrap_or(0));
    let (minority, majority) = nodes.split_at(nodes.len() / 2);
    testbed.note(format!("the run ends without the nodes at {minority:?}"));
    if rng.random() && plan.faults.contains(&Fault::KillAll) {
        testbed.kill(&nodes).await?;
        for node in majority {
            testbed.start_node(*node).await?;
        }
    } else {
        faults::cut_off(testbed, minority);
    }
    sleep(Duration::from_secs(1)).await;
    Ok(())
}

/// A long run on a slow machine may leave a long backlog, so it fails only once that has stopped shrinking.
async fn drain(testbed: &Testbed, client: &Client) -> Result<()> {
    let mut least = u64::MAX;
    let mut shrank = Instant::now();
    let mut busy = Vec::new();
    let unfinished = |queue: &Queue| queue.ready + queue.delayed + queue.behind_key + queue.in_flight;
    loop {
        ensure!(
            shrank.elapsed() < PATIENCE,
            "the backlog did not drain on a bare majority: {busy:?}"
        );
        let Ok(queues) = client.queues().await else { continue };
        busy = queues
            .into_iter()
            .filter(|queue| queue.name != PARKED && unfinished(queue) > 0)
            .collect();
        match busy.iter().map(unfinished).sum() {
            0 => return Ok(()),
            left if left < least => (least, shrank) = (left, Instant::now()),
            _ => {}
        }
        // The operators may have stopped in the middle of a pause.
        for blocker in busy.iter().flat_map(|queue| &queue.blocked_by) {
            if let Some((target, hold)) = blocker.target.clone().zip(blocker.hold.as_ref()) {
                testbed.history.record(Event::Releasing {
                    hold: hold.name.clone(),
                });
                let _ = client.resume([target], &[&hold.name]).await;
            }
        }
        sleep(Duration::from_millis(50)).await;
    }
}

async fn record_ending(testbed: &Testbed, client: &Client) -> Result<()> {
    for name in QUEUES {
        let queue = client.queue(name).await?;
        testbed.history.record(Event::Counted {
            queue: queue.name,
            published: queue.published,
            done: queue.done,
        });
        let mut after = Some(0);
        while let Some(after_id) = after {
            let page = client.dead_letters(name, DeadFilter::default(), after_id).await?;
            for letter in &page.messages {
                testbed.history.record(Event::Remaining(Remaining {
                    queue: name.to_owned(),
                    id: letter.id,
                    name: letter.message.as_ref().map_or(0, |message| name_of(&message.body)),
                    reason: Some(letter.reason().word()),
                    attempts: letter.attempts,
                    losses: letter.losses,
                }));
            }
            after = page.next_after_id;
        }
    }
    Ok(())
}
