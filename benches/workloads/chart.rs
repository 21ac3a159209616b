//! Draws a saved table of ratios as an SVG bar chart, on a logarithmic scale.
//!
//! It has no background, and its colours are middle tones, so it reads on light and dark pages.

use std::fmt::Write;

use crate::measure::Outcome;

const WIDTH: f64 = 640.0;
/// The bars lie between `LEFT` and `RIGHT`, with the names to their left and the ratios to their
/// right.
const LEFT: f64 = 140.0;
const RIGHT: f64 = WIDTH - 64.0;
const TOP: f64 = 48.0;
const ROW: f64 = 18.0;

const INK: &str = "#768390";
const MET: &str = "#3d8bd9";
const MISSED: &str = "#e0703a";

struct Row<'a> {
    name: &'a str,
    ratio: f64,
    floor: f64,
}

/// Reads a row whose first cell is a name in backticks, and whose last are the ratio and the floor.
fn parse(line: &str) -> Option<Row<'_>> {
    let (name, cells) = line.trim().strip_prefix("| `")?.split_once('`')?;
    let mut last = cells.strip_suffix('|')?.rsplit('|');
    // A remark may follow a number, after a comma.
    let mut number = || last.next()?.split(',').next()?.trim().parse::<f64>().ok();
    let (floor, ratio) = (number()?, number()?);
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_drawable = [ratio, floor].iter().all(|x| x.is_finite() && *x >= 0.0);
    (is_plain && is_drawable).then_some(Row { name, ratio, floor })
}

fn draw(rows: &[Row<'_>]) -> Result<String, std::fmt::Error> {
    // The table has two decimals, so a ratio may have been rounded to zero.
    let doublings = |ratio: f64| ratio.max(0.005).log2();
    let all = || rows.iter().flat_map(|row| [row.ratio, row.floor]).map(doublings);
    let (low, high) = (all().fold(-1.0, f64::min).floor(), all().fold(1.0, f64::max).ceil());
    let x = |ratio: f64| LEFT + (doublings(ratio) - low).max(0.0) / (high - low) * (RIGHT - LEFT);
    let bottom = TOP + ROW * rows.len() as f64;
    let (height, one) = (bottom + 24.0, x(1.0));

    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"
  font-family="sans-serif" font-size="12" fill="{INK}" role="img">
<title>The speed of accel over that of the best peer</title>
<text x="{LEFT}" y="16" font-weight="bold">The best peer's time over accel's: to the right, accel is faster</text>
<text x="{LEFT}" y="34">A tick marks each floor. A bar that is under its floor is orange.</text>"#
    )?;
    for power in low as i32..=high as i32 {
        let (at, opacity) = (x(2f64.powi(power)), if power == 0 { 1.0 } else { 0.25 });
        let label = format!("{}{}", if power < 0 { "1/" } else { "" }, 2f64.powi(power.abs()));
        writeln!(svg, r#"<path d="M{at:.1} {TOP}V{bottom}" stroke="{INK}" opacity="{opacity}"/>"#)?;
        let y = bottom + 16.0;
        writeln!(svg, r#"<text x="{at:.1}" y="{y}" text-anchor="middle">{label}</text>"#)?;
    }
    for (k, &Row { name, ratio, floor }) in rows.iter().enumerate() {
        let (top, colour) = (TOP + ROW * k as f64, if ratio < floor { MISSED } else { MET });
        // A ratio of 1 still gets a sliver.
        let (start, length) = (x(ratio).min(one), (x(ratio) - one).abs().max(1.5));
        let (bar, tick, text) = (top + 4.0, top + 1.0, top + 13.0);
        let (name_end, ratio_end, floor) = (LEFT - 10.0, WIDTH - 12.0, x(floor));
        writeln!(
            svg,
            r#"<text x="{name_end}" y="{text}" text-anchor="end">{name}</text>
<rect x="{start:.1}" y="{bar}" width="{length:.1}" height="10" fill="{colour}"/>
<path d="M{floor:.1} {tick}v16" stroke="{INK}" stroke-width="2"/>
<text x="{ratio_end}" y="{text}" text-anchor="end">{ratio:.2}</text>"#
        )?;
    }
    Ok(svg + "</svg>\n")
}

/// Draws the table on standard input into `file`. Lines that are not its rows are passed over.
pub fn write(file: &str) -> Outcome<()> {
    let text = std::io::read_to_string(std::io::stdin())?;
    let rows = Vec::from_iter(text.lines().filter_map(parse));
    if rows.is_empty() {
        return Err("standard input has no table of ratios".into());
    }
    std::fs::write(file, draw(&rows)?).map_err(|error| format!("{file}: {error}"))?;
    println!("{file} shows {} workloads", rows.len());
    Ok(())
}
