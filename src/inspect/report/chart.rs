//! A line chart over the crawl's time. The lines are SVG that stretches, and the labels are HTML, so
//! that they keep their size on a phone.

use std::time::Duration;

use maud::{Markup, html};

#[derive(Clone, Copy)]
pub(super) enum Scale {
    Percent,
    Count,
    /// Powers of ten, for probabilities.
    Log,
}

#[derive(Clone, Copy)]
pub(super) struct Point {
    pub at: Duration,
    pub value: f64,
}

pub(super) struct ChartSeries {
    pub name: &'static str,
    /// The CSS class that draws the line: `area`, `faint` or `bound`.
    pub class: &'static str,
    pub points: Vec<Point>,
}

pub(super) struct Chart<'a> {
    pub title: &'static str,
    /// The figure beside the title.
    pub now: String,
    pub scale: Scale,
    pub series: Vec<ChartSeries>,
    pub elapsed: Duration,
    pub restarts: &'a [Duration],
}

/// The least of 1, 2, 2.5 or 5 times a power of ten that is `least` or more.
fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 2.5, 5.0].into_iter().map(|factor| factor * power).find(|&step| step >= least).unwrap_or(10.0 * power)
}

/// `number` with three decimals at most.
fn trimmed(number: f64) -> String {
    format!("{number:.3}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// `number` with a metric suffix, such as `2.5k`.
fn compact(number: f64) -> String {
    for (unit, suffix) in [(1e9, "G"), (1e6, "M"), (1e3, "k")] {
        if number >= unit {
            return trimmed(number / unit) + suffix;
        }
    }
    trimmed(number)
}

/// A label of the time axis.
struct Tick {
    /// The distance from the left edge, in percent.
    left: f64,
    text: String,
}

fn time_ticks(elapsed: Duration) -> impl Iterator<Item = Tick> {
    let seconds = elapsed.as_secs_f64().max(0.001);
    let units = [(86_400.0, " d"), (3600.0, " h"), (60.0, " min")];
    let (unit, name) = units.into_iter().find(|&(unit, _)| seconds >= 3.0 * unit).unwrap_or((1.0, " s"));
    let step = round_step(seconds / unit / 5.0);
    let tick =
        move |index: f64| Tick { left: 100.0 * index * step * unit / seconds, text: trimmed(index * step) + name };
    (0..6).map(f64::from).map(tick).filter(|tick| tick.left < 97.0)
}

/// The five horizontal lines of a chart. On a logarithmic scale their values are exponents.
struct Grid {
    lowest: f64,
    step: f64,
}

impl Grid {
    fn down_from(top: f64, step: f64) -> Self {
        Self { lowest: top - 4.0 * step, step }
    }
}

impl Chart<'_> {
    fn grid(&self) -> Grid {
        let values = || self.series.iter().flat_map(|series| &series.points).map(|point| point.value);
        let highest = values().fold(0.0, f64::max);
        match self.scale {
            Scale::Count => Grid { lowest: 0.0, step: round_step((highest / 4.0).max(0.25)) },
            Scale::Percent => {
                let step = [0.01, 0.05, 0.1].into_iter().find(|step| values().all(|value| value >= 1.0 - 4.0 * step));
                Grid::down_from(1.0, step.unwrap_or(0.25))
            }
            Scale::Log => {
                let top = (highest.max(1e-30).log10().floor() + 1.0).min(0.0);
                let last = self.series[0].points.last().map_or(0.0, |point| point.value);
                let step = ((top - last.max(1e-40).log10() + 2.0) / 4.0).ceil();
                Grid::down_from(top, step)
            }
        }
    }

    pub fn render(&self) -> Markup {
        let Grid { lowest, step } = self.grid();
        let x = |at: Duration| 100.0 * at.as_secs_f64() / self.elapsed.as_secs_f64().max(0.001);
        let y = |value: f64| {
            let value = if let Scale::Log = self.scale { value.log10() } else { value };
            (100.0 - 25.0 * (value - lowest) / step).clamp(0.0, 100.0)
        };
        let label = |line: u8| {
            let value = lowest + step * f64::from(line);
            match self.scale {
                Scale::Percent => format!("{:.0}%", value * 100.0),
                Scale::Count => compact(value),
                Scale::Log => format!("1e{value:.0}"),
            }
        };
        let path = |series: &ChartSeries| {
            series.points.iter().map(|point| format!("{:.2},{:.2} ", x(point.at), y(point.value))).collect::<String>()
        };
        html! {
            figure.card.chart {
                figcaption { h3 { (self.title) } span.now { (self.now) } }
                .plot {
                    @for line in 0..=4 { span.y style={ "bottom:" (25 * line) "%" } { (label(line)) } }
                    @for tick in time_ticks(self.elapsed) { span.x style=(format!("left:{:.2}%", tick.left)) { (tick.text) } }
                    svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label={ (self.title) " over time; now " (self.now) } {
                        path.grid d="M0 0H100M0 25H100M0 50H100M0 75H100M0 100H100" {}
                        @for series in self.series.iter().rev() {
                            @if let ([first, .., last], "area") = (&series.points[..], series.class) {
                                polygon points=(format!("{:.2},100 {}{:.2},100", x(first.at), path(series), x(last.at))) {}
                            }
                            polyline class=(series.class) points=(path(series)) {}
                        }
                        @for &at in self.restarts { path.restart d=(format!("M{:.2} 0V100", x(at))) {} }
                    }
                }
                p.legend {
                    @for series in &self.series { span class=(series.class) { (series.name) } }
                    @if !self.restarts.is_empty() { span.restart { "restart" } }
                }
            }
        }
    }
}
