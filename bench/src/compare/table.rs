//! The results as Markdown.

use super::results::{Cell, Results};
use super::rows::{Row, SMALL, Target, Workload, show_rate, show_seconds};
use super::systems::Contender;
use crate::rig::mib;

pub const NONE: &str = "–";

pub fn print(rows: &[Row], results: &Results) {
    let contenders = results.contenders();
    let names: Vec<String> = contenders.iter().map(Contender::to_string).collect();

    print_head(&names, &["latchq ÷ peer", "Target", "Result"]);
    for row in rows {
        let mut cells = vec![title(row, results)];
        cells.extend(contenders.iter().map(|&contender| figure(row, contender, results)));
        cells.extend([ratio(row, results), target(row), verdict(row, results).to_owned()]);
        print_line(&cells);
    }
    println!();
    print_notes(rows, results);

    if rows.iter().any(Row::is_rate) {
        println!("The servers' CPU time for each message, and the peak resident memory of the largest node:");
        print_head(&names, &[]);
        for row in rows.iter().filter(|row| row.is_rate()) {
            let mut cells = vec![row.title.to_owned()];
            for &contender in &contenders {
                cells.push(
                    results
                        .cell(row, contender)
                        .and_then(usage)
                        .unwrap_or_else(|| NONE.to_owned()),
                );
            }
            print_line(&cells);
        }
        println!();
    }
}

pub fn print_head(systems: &[String], more: &[&str]) {
    let mut cells = vec!["Workload".to_owned()];
    cells.extend_from_slice(systems);
    cells.extend(more.iter().map(|&cell| cell.to_owned()));
    println!();
    print_line(&cells);
    println!("|{}", "---|".repeat(cells.len()));
}

pub fn print_line(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

fn print_notes(rows: &[Row], results: &Results) {
    let mut any_batched = false;
    for row in rows {
        for contender in results.contenders() {
            let Some(cell) = results.cell(row, contender) else {
                continue;
            };
            any_batched |= cell.batched;
            if let Some(failure) = cell.failures.first() {
                println!("{contender} failed in `{}`: {failure}\n", row.name);
            }
        }
        if row.name == SMALL
            && let Some(ours) = results.median(row, Contender::Latchq)
            && let Some(limits) = results.median(row, Contender::NatsLimits)
        {
            let ratio = ours / limits;
            println!("NATS limits keeps acknowledged messages, so no target names it. latchq is {ratio:.2}× that.\n");
        }
    }
    if any_batched {
        println!("† With batch publishing, which beat plain publishing in a short trial.\n");
    }
}

fn title(row: &Row, results: &Results) -> String {
    match row.workload {
        Workload::Paced => format!("{}, at {}", row.title, show_rate(results.pace)),
        _ => row.title.to_owned(),
    }
}

fn figure(row: &Row, contender: Contender, results: &Results) -> String {
    let Some(cell) = results.cell(row, contender) else {
        return NONE.to_owned();
    };
    let Some(median) = results.median(row, contender) else {
        return "failed".to_owned();
    };
    let figure = format!("{}{}", row.show(median), if cell.batched { " †" } else { "" });
    match cell.failures.len() {
        0 => figure,
        failed => format!("{figure} ({failed} of {} runs failed)", failed + cell.samples.len()),
    }
}

fn ratio(row: &Row, results: &Results) -> String {
    match (results.median(row, Contender::Latchq), results.best_peer(row)) {
        (Some(ours), Some(peer)) if ours.is_finite() && peer.median.is_finite() => {
            format!("{:.2}× {}", ours / peer.median, peer.contender)
        }
        _ => NONE.to_owned(),
    }
}

fn target(row: &Row) -> String {
    let bound = if row.is_rate() { "≥" } else { "≤" };
    match row.target {
        Target::TimesBest(times) => format!("{bound} {times}× the best"),
        Target::TimesBestWithFsync(times) => format!("{bound} {times}× the best with fsync"),
        Target::UnderSeconds(seconds) => format!("under {}", show_seconds(seconds)),
    }
}

fn verdict(row: &Row, results: &Results) -> &'static str {
    let goal = match row.target {
        Target::TimesBest(times) | Target::TimesBestWithFsync(times) => {
            results.best_peer(row).map(|peer| peer.median * times)
        }
        Target::UnderSeconds(seconds) => Some(seconds),
    };
    match (results.median(row, Contender::Latchq), goal) {
        (Some(ours), Some(goal)) if ours.is_infinite() || row.is_better(goal, ours) => "short",
        (Some(_), Some(_)) => "met",
        _ => NONE,
    }
}

fn usage(cell: &Cell) -> Option<String> {
    let micros = cell.median_of(|sample| Some(sample.usage?.cpu_micros_per_message))?;
    let bytes = cell.median_of(|sample| Some(sample.usage?.peak_resident_bytes as f64))?;
    let decimals = usize::from(micros < 100.0);
    Some(format!("{micros:.decimals$} µs, {}", mib(bytes as u64)))
}
