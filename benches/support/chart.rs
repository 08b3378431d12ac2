//! A line chart as SVG, with no background and in colours that suit light and dark pages.

use std::{fmt, iter::successors};

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 400.0;

// The edges of the area that holds the lines.
const LEFT: f64 = 88.0;
const RIGHT: f64 = WIDTH - 32.0;
const TOP: f64 = 72.0;
const BOTTOM: f64 = HEIGHT - 56.0;

/// Halfway between white and a dark page, with a contrast of over 4 to 1 on both.
const INK: &str = "#747d87";

/// `Display` writes the SVG. The texts are written as they are, so they must not hold markup.
pub struct Chart {
    pub title: &'static str,
    pub x: Axis,
    pub y: Axis,
    pub lines: [Line; 2],
}

pub struct Line {
    pub name: &'static str,
    pub colour: &'static str,
    /// SVG's `stroke-dasharray`, which tells the lines apart without colour.
    pub dashes: &'static str,
    pub points: Vec<(f64, f64)>,
}

/// It runs from its first tick to its last.
pub struct Axis {
    label: &'static str,
    ticks: Vec<f64>,
    scale: fn(f64) -> f64,
}

impl Line {
    pub fn xs(&self) -> impl Iterator<Item = f64> {
        self.points.iter().map(|point| point.0)
    }

    pub fn ys(&self) -> impl Iterator<Item = f64> {
        self.points.iter().map(|point| point.1)
    }
}

impl Axis {
    pub fn logarithmic(label: &'static str, ticks: Vec<f64>) -> Self {
        Self { label, ticks, scale: f64::ln }
    }

    /// A logarithmic axis over the powers of ten that enclose `values`.
    pub fn decades(label: &'static str, values: impl Iterator<Item = f64>) -> Self {
        let powers = values.map(|value| value.log10().floor() as i32);
        let (low, high) = powers.fold((0, 0), |(low, high), it| (it.min(low), it.max(high)));
        Self::logarithmic(label, (low..=high + 1).map(|power| 10_f64.powi(power)).collect())
    }

    /// A linear axis that reaches past `values` in at most seven round steps.
    pub fn from_zero(label: &'static str, values: impl Iterator<Item = f64>) -> Self {
        let most = values.fold(1.0, f64::max);
        let mut steps = successors(Some(1.0), |ten| Some(ten * 10.0))
            .flat_map(|ten| [ten, 2.0 * ten, 5.0 * ten]);
        let step = steps.find(|step| most / step <= 7.0).expect("the steps never end");
        let ticks = (0..=(most / step).ceil() as u32).map(|nth| f64::from(nth) * step).collect();
        Self { label, ticks, scale: |value| value }
    }

    /// Where `value` lies if the axis is drawn from `start` to `end`.
    fn place(&self, value: f64, start: f64, end: f64) -> f64 {
        let [first, last, value] =
            [self.ticks[0], self.ticks[self.ticks.len() - 1], value].map(self.scale);
        (start + (end - start) * (value - first) / (last - first)).round()
    }
}

impl Chart {
    fn axes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &tick in &self.y.ticks {
            let y = self.y.place(tick, BOTTOM, TOP);
            writeln!(f, r#"<path d="M{LEFT} {y}H{RIGHT}" stroke="{INK}" opacity="0.3"/>"#)?;
            text(f, LEFT - 10.0, y + 5.0, "end", &grouped(tick))?;
        }
        for &tick in &self.x.ticks {
            let x = self.x.place(tick, LEFT, RIGHT);
            writeln!(f, r#"<path d="M{x} {BOTTOM}v6" stroke="{INK}"/>"#)?;
            text(f, x, BOTTOM + 22.0, "middle", &grouped(tick))?;
        }
        text(f, LEFT.midpoint(RIGHT), HEIGHT - 10.0, "middle", self.x.label)?;
        writeln!(f, r#"<g transform="rotate(-90)">"#)?;
        text(f, -TOP.midpoint(BOTTOM), 16.0, "middle", self.y.label)?;
        writeln!(f, "</g>")
    }

    /// Draws `line`, and its entry in the legend at `legend_x`.
    fn line(&self, f: &mut fmt::Formatter<'_>, line: &Line, legend_x: f64) -> fmt::Result {
        let Line { name, colour, dashes, points } = line;
        let mut path = format!("M{legend_x} 48h28");
        for (nth, &(x, y)) in points.iter().enumerate() {
            let (x, y) = (self.x.place(x, LEFT, RIGHT), self.y.place(y, BOTTOM, TOP));
            writeln!(f, r#"<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>"#)?;
            path += &format!("{}{x} {y}", if nth == 0 { 'M' } else { 'L' });
        }
        write!(f, r#"<path d="{path}" fill="none" stroke="{colour}" stroke-width="2.5" "#)?;
        writeln!(f, r#"stroke-dasharray="{dashes}"/>"#)?;
        text(f, legend_x + 36.0, 53.0, "start", name)
    }
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = self.title;
        write!(f, r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" "#)?;
        write!(f, r#"viewBox="0 0 {WIDTH} {HEIGHT}" role="img" fill="{INK}" "#)?;
        writeln!(f, r#"font-family="system-ui, sans-serif" font-size="14">"#)?;
        writeln!(f, "<title>{title}</title>")?;
        writeln!(f, r#"<text x="{LEFT}" y="24" font-size="17" font-weight="600">{title}</text>"#)?;
        self.axes(f)?;
        self.line(f, &self.lines[0], LEFT)?;
        self.line(f, &self.lines[1], LEFT + 120.0)?;
        writeln!(f, "</svg>")
    }
}

fn text(f: &mut fmt::Formatter<'_>, x: f64, y: f64, anchor: &str, text: &str) -> fmt::Result {
    writeln!(f, r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>"#)
}

/// A tick's value, with commas between the thousands.
fn grouped(value: f64) -> String {
    if value < 1000.0 {
        return value.to_string();
    }
    format!("{},{:03}", grouped((value / 1000.0).floor()), value % 1000.0)
}
