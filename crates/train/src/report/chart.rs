//! Line charts, laid out in the coordinates of the page's SVG.

use lowburn_data::Bytes;
use serde::Serialize;

use super::series::{Series, Span};

/// The plot's edges in the template's `viewBox`.
const LEFT: f64 = 64.0;
const RIGHT: f64 = 456.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 212.0;
/// Curves with more points than this have no dots.
const DOTTED: usize = 30;

/// What the vertical axis counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scale {
    /// A number, over the range that it takes.
    Fitted,
    /// A number that is not negative, from zero.
    FromZero,
    /// Memory, from zero.
    Bytes,
}

/// A series with its name in the legend, and the class that colours it.
pub(super) struct Curve<'a> {
    pub(super) name: &'a str,
    pub(super) class: &'static str,
    pub(super) series: &'a Series,
}

#[derive(Serialize)]
pub(super) struct Chart {
    title: String,
    /// Positions and their labels.
    x_ticks: Vec<(f64, String)>,
    y_ticks: Vec<(f64, String)>,
    lines: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    name: String,
    class: &'static str,
    points: String,
    /// The outline of the lowest and highest values, where the line shows means.
    band: Option<String>,
    /// Positions and their tooltips.
    dots: Vec<(f64, f64, String)>,
}

impl Chart {
    /// `curves` over a run of `steps`, and `levels` (name, class, value) right across. `None` if no curve has a point.
    pub(super) fn new(
        title: &str,
        scale: Scale,
        steps: u64,
        curves: &[Curve],
        levels: &[(String, &'static str, f64)],
    ) -> Option<Self> {
        let spans = || curves.iter().flat_map(|curve| &curve.series.spans);
        let low = spans().map(|span| span.low).reduce(f64::min)?;
        let high = spans().map(|span| span.high).chain(levels.iter().map(|level| level.2)).fold(low, f64::max);
        let (unit, suffix) = match scale {
            Scale::Bytes if high >= Bytes::gib(2).0 as f64 => (Bytes::gib(1).0 as f64, " GiB"),
            Scale::Bytes => (Bytes::mib(1).0 as f64, " MiB"),
            _ => (1.0, ""),
        };
        let values = Axis::around(if scale == Scale::Fitted { low } else { 0.0 } / unit, high / unit);
        let last = spans().map(|span| span.step).fold(steps.max(1) as f64, f64::max);
        let across = Axis { low: 0.0, high: last, tick: round_up(last / 6.0).max(1.0) };
        let x = |step: f64| across.place(step, LEFT, RIGHT);
        let y = |value: f64| values.place(value / unit, BOTTOM, TOP);
        let path = |points: Vec<(f64, f64)>| {
            points.into_iter().map(|(step, value)| format!("{},{}", x(step), y(value))).collect::<Vec<_>>().join(" ")
        };

        let curve = |&Curve { name, class, series }: &Curve| {
            let along = |value: fn(&Span) -> f64| series.spans.iter().map(move |span| (span.step, value(span)));
            let outline = || path(along(|span| span.high).chain(along(|span| span.low).rev()).collect());
            let tip = |step, value: f64| format!("step {step}: {}{suffix}", short(value / unit));
            let dots = along(|span| span.mean).map(|(step, value)| (x(step), y(value), tip(step, value)));
            Line {
                name: name.into(),
                class,
                points: path(along(|span| span.mean).collect()),
                band: series.is_thinned().then(outline),
                dots: if series.spans.len() <= DOTTED { dots.collect() } else { Vec::new() },
            }
        };
        let level = |(name, class, value): &(String, &'static str, f64)| {
            let points = path(vec![(0.0, *value), (last, *value)]);
            Line { name: name.clone(), class, points, band: None, dots: Vec::new() }
        };
        let curves = curves.iter().filter(|curve| !curve.series.spans.is_empty()).map(curve);
        Some(Self {
            title: title.into(),
            x_ticks: across.ticks().map(|step| (x(step), count(step as u64))).collect(),
            y_ticks: values.ticks().map(|value| (y(value * unit), values.label(value) + suffix)).collect(),
            lines: curves.chain(levels.iter().map(level)).collect(),
        })
    }
}

struct Axis {
    low: f64,
    high: f64,
    tick: f64,
}

impl Axis {
    /// Round ends that take in `low` and `high`.
    fn around(low: f64, high: f64) -> Self {
        let size = low.abs().max(high.abs());
        let (low, high) = match high - low {
            _ if size < 1e-30 => (0.0, 1.0),
            range if range < size * 1e-3 => (low - size * 0.02, high),
            _ => (low, high),
        };
        let tick = round_up((high - low) / 5.0);
        Self { low: (low / tick + 1e-9).floor() * tick, high: (high / tick - 1e-9).ceil() * tick, tick }
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        let gaps = ((self.high - self.low) / self.tick + 1e-6) as u32;
        (0..=gaps.min(10)).map(|index| self.low + f64::from(index) * self.tick)
    }

    /// To a tenth of a pixel, which keeps the page small.
    fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        ((from + (value - self.low) / (self.high - self.low) * (to - from)) * 10.0).round() / 10.0
    }

    fn label(&self, value: f64) -> String {
        match (self.tick.log10() + 1e-9).floor() as i32 {
            _ if value.abs() < self.tick / 2.0 => "0".into(),
            power @ -4..=4 => format!("{value:.*}", (-power).max(0) as usize),
            power => format!("{value:.*e}", ((value.abs().log10() + 1e-9).floor() as i32 - power).max(0) as usize),
        }
    }
}

/// The next 1, 2 or 5 times a power of ten.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= value * (1.0 - 1e-9)).unwrap_or(10.0) * power
}

fn short(value: f64) -> String {
    if value == 0.0 || (1e-2..1e6).contains(&value.abs()) { format!("{value:.4}") } else { format!("{value:.3e}") }
}

/// A count in at most five characters.
pub(super) fn count(number: u64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match units.into_iter().find(|&(unit, _)| number >= 10_000 && number as f64 >= unit) {
        Some((unit, letter)) if (number as f64) < 100.0 * unit => {
            format!("{}{letter}", (number as f64 / unit * 10.0).round() / 10.0)
        }
        Some((unit, letter)) => format!("{:.0}{letter}", number as f64 / unit),
        None => number.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn labels_are_round() {
        let labels = |low, high| {
            let axis = Axis::around(low, high);
            axis.ticks().map(|value| axis.label(value)).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(labels(0.23, 1.61), "0 0.5 1.0 1.5 2.0");
        assert_eq!(labels(0.0, 3e-5), "0 1e-5 2e-5 3e-5");
        assert_eq!(labels(1.0, 1.0), "0.980 0.985 0.990 0.995 1.000");
        assert_eq!([9_999, 12_340, 250_000, 1_500_000].map(count), ["9999", "12.3k", "250k", "1.5M"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_values_land_inside_the_plot(values in prop::collection::vec(any::<f32>(), 1..4)) {
            let mut series = Series::default();
            values.iter().zip(1..).for_each(|(&value, step)| series.push(step, Some(value.into())));
            let curves = [Curve { name: "", class: "", series: &series }];
            let chart = Chart::new("", Scale::Fitted, 3, &curves, &[]).unwrap();
            prop_assert!((2..=8).contains(&chart.y_ticks.len()));
            for &(x, y, _) in &chart.lines[0].dots {
                prop_assert!((LEFT..=RIGHT).contains(&x) && (TOP..=BOTTOM).contains(&y), "{x} {y}");
            }
        }
    }
}
