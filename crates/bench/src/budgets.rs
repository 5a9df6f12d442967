//! Step time against the budget, from the planner's minimum to what it takes when given all it wants.

use std::{fmt::Write, fs};

use anyhow::{Context, Result};
use lowburn_data::{nuscenes, text};
use serde::Serialize;

use crate::{jobs, measure::Bench};

/// Where the budgets lie between the minimum and the ample plan.
const SHARES: [f64; 4] = [0.0, 0.15, 0.5, 1.0];
const PANEL: [f64; 2] = [320.0, 250.0];

#[derive(Serialize)]
pub(crate) struct Curve {
    job: &'static str,
    points: Vec<Point>,
}

#[derive(Serialize)]
struct Point {
    budget_mib: u64,
    peak_mib: Option<u64>,
    seconds: f64,
}

pub(crate) fn run(bench: &Bench) -> Result<Vec<Curve>> {
    let long_lines = bench.generated("long-lines.txt", |path| {
        text::generate(path, 32 * 20, 0)?;
        let lines = fs::read_to_string(path).map_err(lowburn_data::Error::io(path))?;
        let joined: Vec<String> = lines.lines().collect::<Vec<_>>().chunks(20).map(|lines| lines.join(" ")).collect();
        fs::write(path, joined.join("\n")).map_err(lowburn_data::Error::io(path))
    })?;
    let jobs = [
        ("ResNet-50, batch 16", "image --data DATA --model scratch:resnet50 --batch-size 16", jobs::photos(bench)?),
        (
            "TSDAE, MiniLM, 16 x 128 tokens",
            "text --data DATA --model sentence-transformers/all-MiniLM-L6-v2 --batch-size 16 --split lines",
            long_lines,
        ),
        (
            "Occupancy, ResNet-18, batch 2",
            "occupancy --data DATA --model scratch:resnet18 --batch-size 2 --image-size 352x128",
            bench.generated("street", |path| nuscenes::generate(path, 1, 4, 0))?,
        ),
    ];
    println!("| Job | Budget, MiB | Peak, MiB | Seconds a step |\n|---|---|---|---|");
    let mut curves = Vec::new();
    for (job, line, data) in jobs.into_iter().filter(|(job, ..)| job.contains(&bench.options.only)) {
        let plan = bench.plan(&format!("{line} --memory 1024GiB"), &data)?;
        let [least, most] = ["minimum_bytes", "planned_bytes"].map(|key| plan[key].as_f64().unwrap_or_default());
        let mut points = Vec::new();
        for share in SHARES {
            let budget_mib = ((least + share * (most - least)) / 1_048_576.0).ceil() as u64;
            let trace = bench.train(&format!("{line} --max-steps 2 --memory {budget_mib}MiB"), &data, "run")?;
            let (seconds, peak_mib) = (trace.step_seconds(1), trace.peak_bytes.map(|bytes| bytes >> 20));
            println!(
                "| {job} | {budget_mib} | {} | {seconds:.2} |",
                peak_mib.map_or("n/a".into(), |peak| peak.to_string())
            );
            points.push(Point { budget_mib, peak_mib, seconds });
        }
        curves.push(Curve { job, points });
    }
    if let Some(path) = &bench.options.plot {
        fs::write(path, plot(&curves)?).with_context(|| path.display().to_string())?;
    }
    Ok(curves)
}

/// A panel for each curve, with both axes from zero.
fn plot(curves: &[Curve]) -> Result<String> {
    let ([width, height], mut svg) = (PANEL, String::new());
    let (all, left, top, right, bottom) = (width * curves.len() as f64, 45.0, 35.0, width - 25.0, height - 45.0);
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {all} {height}" font-family="sans-serif" font-size="11" text-anchor="middle">"#
    )?;
    writeln!(svg, r#"<rect width="{all}" height="{height}" fill="white"/>"#)?;
    for (place, Curve { job, points }) in curves.iter().enumerate() {
        let [most_mib, most_seconds] = [|point: &Point| point.budget_mib as f64, |point: &Point| point.seconds]
            .map(|value| 1.1 * points.iter().map(value).fold(0.0, f64::max));
        let x = |mib: f64| left + (right - left) * mib / most_mib;
        let y = |seconds: f64| bottom - (bottom - top) * seconds / most_seconds;
        writeln!(svg, r#"<g transform="translate({})">"#, width * place as f64)?;
        writeln!(svg, r#"<text x="{}" y="18" font-size="13" font-weight="bold">{job}</text>"#, width / 2.0)?;
        writeln!(svg, r#"<path d="M{left} {top}V{bottom}H{right}" fill="none" stroke="gray"/>"#)?;
        writeln!(svg, r#"<text x="{}" y="{}">budget, MiB</text>"#, (left + right) / 2.0, height - 10.0)?;
        writeln!(svg, r#"<text transform="translate(12 {}) rotate(-90)">seconds a step</text>"#, (top + bottom) / 2.0)?;
        for mib in ticks(most_mib) {
            writeln!(svg, r#"<text x="{:.1}" y="{}">{mib}</text>"#, x(mib), bottom + 15.0)?;
        }
        for seconds in ticks(most_seconds) {
            writeln!(
                svg,
                r#"<text x="{}" y="{:.1}" text-anchor="end">{seconds}</text>"#,
                left - 6.0,
                y(seconds) + 4.0
            )?;
        }
        let places: Vec<_> = points.iter().map(|point| (x(point.budget_mib as f64), y(point.seconds))).collect();
        let line: Vec<_> = places.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        writeln!(svg, r#"<polyline points="{}" fill="none" stroke="chocolate" stroke-width="2"/>"#, line.join(" "))?;
        for (x, y) in places {
            writeln!(svg, r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="chocolate"/>"#)?;
        }
        svg.push_str("</g>\n");
    }
    Ok(svg + "</svg>\n")
}

/// At most six round values from zero to `most`. Powers of two print exactly.
fn ticks(most: f64) -> impl Iterator<Item = f64> {
    let step = (most / 5.0).log2().ceil().exp2();
    (0..=(most / step) as u32).map(move |tick| f64::from(tick) * step)
}
