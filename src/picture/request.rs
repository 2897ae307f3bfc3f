//! What a request for a picture asks for, parsed once.

use super::paint::{PALETTES, Palette};
use super::plane::{Bounds, Frame, Plane};
use crate::cf::TimeFilter;
use crate::error::{Error, Result};
use crate::series::{Pick, choice};

const MAX_SIDE: usize = 4096;
/// A small grid is enlarged until its longer side has this many pixels.
const USUAL_SIDE: f64 = 512.0;

pub(crate) const PARAMETERS: [(&str, &str); 8] = [
    ("var", "The variable. Left out, the dataset's first on a grid."),
    ("time", "Shows the first step in this period, such as 2024-06-20T12. Left out, the first step of all."),
    ("bbox", "What to show, as WEST,SOUTH,EAST,NORTH. Left out, the whole grid."),
    ("width", "Pixels across, up to 4096."),
    ("height", "Pixels down, up to 4096."),
    ("min", "The value at the low end of the colours. Left out, the least in the picture."),
    ("max", "The value at the high end of the colours. Left out, the greatest in the picture."),
    ("palette", "viridis, heat, balance or gray."),
];

pub(crate) struct Request {
    pub variable: Option<String>,
    pub(super) period: TimeFilter,
    pub(super) picks: Vec<Pick>,
    pub(super) palette: Palette,
    bounds: Option<Bounds>,
    size: [Option<usize>; 2],
    range: [Option<f64>; 2],
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// An east that is below west lies across the seam, a turn further on.
fn bounds(text: &str) -> Option<Bounds> {
    let [west, south, east, north] = text.split(',').map(number).collect::<Option<Vec<_>>>()?.try_into().ok()?;
    let east = if east < west { east + 360.0 } else { east };
    let bounds = [west, south, east, north];
    (west < east && south < north && bounds.iter().all(|edge| edge.abs() < 1e12)).then_some(bounds)
}

impl Request {
    pub fn parse(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self> {
        let (mut variable, mut period, mut picks, mut palette) =
            (None, TimeFilter::default(), Vec::new(), PALETTES[0].1);
        let (mut shown, mut size, mut range) = (None, [None; 2], [None; 2]);
        for (given, value) in pairs {
            let (given, value) = (given.as_ref().trim(), value.as_ref().trim());
            let name = given.to_lowercase();
            let needs = |what: &str| Error::request(format!("{name} must be {what}, not {value:?}"));
            match name.as_str() {
                "var" if value.contains(',') || variable.is_some() => return Err(needs("one variable")),
                "var" => variable = Some(value.to_owned()),
                "time" => {
                    let moment = crate::cf::Period::typed(value).map_err(|error| error.during("time"))?;
                    (period.start, period.end) = (Some(moment), Some(moment));
                }
                "bbox" => shown = Some(bounds(value).ok_or_else(|| needs("WEST,SOUTH,EAST,NORTH around some area"))?),
                "width" | "height" => {
                    let pixels = value.parse().ok().filter(|pixels| (1..=MAX_SIDE).contains(pixels));
                    size[usize::from(name == "height")] =
                        Some(pixels.ok_or_else(|| needs(&format!("1 to {MAX_SIDE}")))?);
                }
                "min" | "max" => {
                    range[usize::from(name == "max")] = Some(number(value).ok_or_else(|| needs("a number"))?);
                }
                "palette" => palette = choice(&name, value, &PALETTES)?,
                _ => picks.push(Pick::new(given, value)),
            }
        }
        if matches!(range, [Some(min), Some(max)] if min >= max) {
            return Err(Error::request("min must be below max"));
        }
        Ok(Self { variable, period, picks, palette, bounds: shown, size, range })
    }

    pub(super) fn frame(&self, plane: &Plane) -> Frame {
        let bounds = self.bounds.unwrap_or(plane.bounds);
        let span = |of: &Bounds, axis: usize| of[axis + 2] - of[axis];
        let cells = [0, 1]
            .map(|axis| (plane.resolution[axis] * span(&bounds, axis) / span(&plane.bounds, axis)).round().max(1.0));
        let longer = cells[0].max(cells[1]);
        let scale = match self.size {
            [Some(width), _] => width as f64 / cells[0],
            [_, Some(height)] => height as f64 / cells[1],
            _ => (USUAL_SIDE / longer).ceil().min(MAX_SIDE as f64 / longer),
        };
        let side = |axis: usize| self.size[axis].unwrap_or(((cells[axis] * scale).round() as usize).clamp(1, MAX_SIDE));
        Frame { bounds, size: [side(0), side(1)] }
    }

    /// The ends that were asked for, else those of the values in view.
    pub(super) fn range(&self, extremes: Option<[f64; 2]>) -> Option<[f64; 2]> {
        let [min, max] = self.range;
        let low = min.or(extremes.map(|ends| ends[0].min(max.unwrap_or(f64::INFINITY))))?;
        Some([low, max.or(extremes.map(|ends| ends[1].max(low)))?])
    }
}
