//! Charts as inline SVG. Places are in percent, so a chart fills any width while its text keeps its
//! size.

use maud::{Markup, html};

/// Maps values to percent.
pub struct Axis {
    low: f64,
    high: f64,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// Covers the values, with ticks at round numbers. Their labels are the values times `scale`.
    pub fn over(values: impl IntoIterator<Item = f64>, scale: f64) -> Self {
        let finite = values.into_iter().filter(|value| value.is_finite());
        let (low, high) = finite
            .map(|value| (value, value))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .unwrap_or((0.0, 1.0));
        let margin = ((high - low) * 0.06).max(high.abs() * 1e-3).max(1e-4);
        let low = low - margin;
        let high = high + margin;
        let rough = (high - low) * scale / 5.0;
        let power = 10_f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0, 10.0]
            .map(|factor| factor * power)
            .into_iter()
            .find(|step| *step >= rough)
            .unwrap_or(power);
        let first = (low * scale / step).ceil();
        let digits = (-step.log10().floor()).max(0.0) as usize;
        let ticks = (0..6)
            .map(|tick| (first + f64::from(tick)) * step + 0.0)
            .filter(|value| *value <= high * scale);
        Self {
            low,
            high,
            ticks: ticks
                .map(|value| (value / scale, format!("{value:.digits$}")))
                .collect(),
        }
    }

    pub fn labelled(low: f64, high: f64, ticks: Vec<(f64, String)>) -> Self {
        Self { low, high, ticks }
    }

    /// Keeps only the ticks at whole numbers.
    pub fn whole(mut self) -> Self {
        self.ticks
            .retain(|(value, _)| (value - value.round()).abs() < 1e-9);
        for (value, label) in self.ticks.iter_mut() {
            *label = format!("{value:.0}");
        }
        self
    }

    fn at(&self, value: f64) -> f64 {
        (100.0 * (value - self.low) / (self.high - self.low)).clamp(0.0, 100.0)
    }

    fn x(&self, value: f64) -> String {
        format!("{:.1}%", self.at(value))
    }

    fn y(&self, value: f64) -> String {
        format!("{:.1}%", 100.0 - self.at(value))
    }
}

pub struct Interval<'a> {
    pub label: String,
    pub tip: String,
    pub class: &'a str,
    pub mean: f64,
    pub range: (f64, f64),
    pub points: &'a [f64],
}

/// A row for each interval. `band` is shaded, and where it has no width it is a dashed line.
pub fn intervals(rows: &[Interval], scale: f64, band: Option<(f64, f64)>) -> Markup {
    let values = rows.iter().flat_map(|row| {
        [row.range.0, row.range.1, row.mean]
            .into_iter()
            .chain(row.points.iter().copied())
    });
    let axis = Axis::over(
        values.chain(band.into_iter().flat_map(<[f64; 2]>::from)),
        scale,
    );
    html! {
        .intervals {
            @for row in rows {
                span { (row.label) }
                svg class=(row.class) height="26" role="img" {
                    title { (row.tip) }
                    @if let Some((low, high)) = band {
                        rect.band x=(axis.x(low)) width=(format!("{:.1}%", axis.at(high) - axis.at(low))) height="100%" {}
                    }
                    @for (tick, _) in &axis.ticks { line.rule x1=(axis.x(*tick)) x2=(axis.x(*tick)) y2="100%" {} }
                    @if let Some((low, high)) = band {
                        line.guide x1=(axis.x(low.midpoint(high))) x2=(axis.x(low.midpoint(high))) y2="100%" {}
                    }
                    @for &point in row.points.iter().take(50) { circle.fold cx=(axis.x(point)) cy="50%" r="4" {} }
                    line.bar x1=(axis.x(row.range.0)) x2=(axis.x(row.range.1)) y1="50%" y2="50%" {}
                    circle cx=(axis.x(row.mean)) cy="50%" r="5.5" {}
                }
            }
            span {}
            svg height="26" { @for (tick, label) in &axis.ticks { text x=(axis.x(*tick)) y="16" text-anchor="middle" { (label) } } }
        }
    }
}

pub struct Dot<'a> {
    pub at: (f64, f64),
    pub class: &'a str,
    pub tip: String,
    /// The text that is written beside the mark.
    pub label: Option<String>,
}

pub struct Plot<'a> {
    pub x: Axis,
    pub y: Axis,
    pub x_title: &'a str,
    pub dots: Vec<Dot<'a>>,
    /// Each with its class.
    pub lines: Vec<(&'a str, Vec<(f64, f64)>)>,
}

impl Plot<'_> {
    pub fn draw(&self, height: u32) -> Markup {
        let x = &self.x;
        let y = &self.y;
        let path = |points: &[(f64, f64)]| {
            points
                .iter()
                .map(|point| format!("{:.1},{:.1} ", x.at(point.0), 100.0 - y.at(point.1)))
                .collect::<String>()
        };
        html! {
            .plot { svg height=(height) role="img" {
                @for (tick, label) in &y.ticks {
                    line.rule x2="100%" y1=(y.y(*tick)) y2=(y.y(*tick)) {}
                    text x="-6" y=(y.y(*tick)) dy="4" text-anchor="end" { (label) }
                }
                @for (tick, label) in &x.ticks { text x=(x.x(*tick)) y="100%" dy="16" text-anchor="middle" { (label) } }
                text x="50%" y="100%" dy="33" text-anchor="middle" { (self.x_title) }
                svg viewBox="0 0 100 100" preserveAspectRatio="none" width="100%" height="100%" {
                    @for (class, points) in &self.lines { polyline class=(class) points=(path(points)) {} }
                }
                @for Dot { at, class, tip, label } in &self.dots {
                    circle class=(class) cx=(x.x(at.0)) cy=(y.y(at.1)) r=(if self.dots.len() > 60 { 2.5 } else { 4.0 }) { title { (tip) } }
                    @if let Some(label) = label {
                        @let (shift, anchor) = if x.at(at.0) > 60.0 { (-8, "end") } else { (8, "start") };
                        text x=(x.x(at.0)) y=(y.y(at.1)) dx=(shift) dy="4" text-anchor=(anchor) { (label) }
                    }
                }
            } }
        }
    }
}
