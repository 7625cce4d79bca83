//! The throughput rows as an SVG image: a panel of bars for each, on a scale of its own.

use super::results::Results;
use super::rows::Row;
use super::systems::Contender;

const MOST_PANELS: usize = 6;
const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 400;
const LINE_HEIGHT: usize = 19;
const NAME_WIDTH: usize = 88;
const LONGEST_BAR: f64 = 230.0;

// An image cannot see the page's theme, so these are mid-tones that read on white and on near-black.
const TEXT: &str = "#768390";
const OURS: &str = "#2f81f7";
const THEIRS: &str = "#8b949e";

pub fn draw(rows: &[Row], results: &Results) -> String {
    let rows: Vec<&Row> = rows.iter().filter(|row| row.is_rate()).take(MOST_PANELS).collect();
    let mut contenders = results.contenders();
    contenders.retain(|&contender| contender != Contender::NatsLimits);
    let panel_height = (contenders.len() + 2) * LINE_HEIGHT;
    let width = COLUMNS * PANEL_WIDTH;
    let height = rows.len().div_ceil(COLUMNS) * panel_height;

    let mut lines = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}""#),
        format!(r#"  viewBox="0 0 {width} {height}""#),
        format!(r#"  role="img" font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="{TEXT}">"#),
        "<title>Messages a second on three nodes; longer is better</title>".to_owned(),
    ];
    for (index, row) in rows.into_iter().enumerate() {
        let x = index % COLUMNS * PANEL_WIDTH;
        let y = index / COLUMNS * panel_height;
        lines.push(format!(r#"<g transform="translate({x} {y})">"#));
        lines.extend(panel(row, &contenders, results));
        lines.push("</g>".to_owned());
    }
    lines.push("</svg>\n".to_owned());
    lines.join("\n")
}

fn panel(row: &Row, contenders: &[Contender], results: &Results) -> Vec<String> {
    let rates: Vec<(Contender, f64)> = contenders
        .iter()
        .filter_map(|&contender| Some((contender, results.median(row, contender)?)))
        .collect();
    let highest = rates.iter().map(|&(_, rate)| rate).fold(1.0, f64::max);
    let mut lines = vec![format!(r#"<text y="14" font-weight="600">{}</text>"#, row.title)];
    for (index, (contender, rate)) in rates.into_iter().enumerate() {
        let top = (index + 1) * LINE_HEIGHT + 4;
        let baseline = top + 11;
        let length = (rate / highest * LONGEST_BAR).max(1.0);
        let (bar, text, weight) = if contender.is_peer() {
            (THEIRS, TEXT, 400)
        } else {
            (OURS, OURS, 600)
        };
        let end = NAME_WIDTH as f64 + length + 6.0;
        let figure = row.show(rate);
        lines.extend([
            format!(r#"<g fill="{text}" font-weight="{weight}"><text y="{baseline}">{contender}</text>"#),
            format!(r#"  <rect x="{NAME_WIDTH}" y="{top}" width="{length:.1}" height="13" rx="2" fill="{bar}"/>"#),
            format!(r#"  <text x="{end:.1}" y="{baseline}">{figure}</text></g>"#),
        ]);
    }
    lines
}
