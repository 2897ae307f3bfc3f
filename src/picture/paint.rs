//! Turns values into an indexed PNG. The index is the value's place in the range, so a reader can get it back.

use crate::error::{Context, Result};

const TOP_LEVEL: u8 = 254;
const MISSING: u8 = 255;

/// Evenly spaced colours, from the lowest value to the highest.
#[derive(Debug, Clone, Copy)]
pub(super) struct Palette(&'static [u32]);

/// The default comes first.
#[expect(clippy::unreadable_literal, reason = "colours are known by their six digits")]
pub(super) const PALETTES: [(&str, Palette); 4] = [
    ("viridis", Palette(&[0x440154, 0x472d7b, 0x3b528b, 0x2c728e, 0x21918c, 0x28ae80, 0x5ec962, 0xaddc30, 0xfde725])),
    ("heat", Palette(&[0x0a0618, 0x4a1268, 0xa02c5e, 0xe65c30, 0xf9ac20, 0xfdf8b0])),
    ("balance", Palette(&[0x1a4a94, 0x74add4, 0xf6f4f0, 0xe88c6c, 0x9c1428])),
    ("gray", Palette(&[0x000000, 0xffffff])),
];

impl Palette {
    pub fn css(self) -> Vec<String> {
        self.0.iter().map(|color| format!("#{color:06x}")).collect()
    }

    fn rgb(self, level: u8) -> [u8; 3] {
        let at = f64::from(level.min(TOP_LEVEL)) / f64::from(TOP_LEVEL) * (self.0.len() - 1) as f64;
        let [below, above] = [at.floor(), at.ceil()].map(|stop| self.0[stop as usize].to_be_bytes().map(f64::from));
        [1, 2, 3].map(|channel| (below[channel] + (above[channel] - below[channel]) * at.fract()).round() as u8)
    }
}

/// The least and the greatest finite value, if there is one.
pub(super) fn extremes(values: &[f64]) -> Option<[f64; 2]> {
    let widen = |[low, high]: [f64; 2], &value: &f64| {
        [if value < low { value } else { low }, if value > high { value } else { high }]
    };
    let found = values.iter().filter(|value| value.is_finite()).fold([f64::INFINITY, f64::NEG_INFINITY], widen);
    (found[0] <= found[1]).then_some(found)
}

pub(super) fn levels(values: &[f64], [low, high]: [f64; 2]) -> Vec<u8> {
    let scale = f64::from(TOP_LEVEL) / (high - low);
    // The cast saturates, and takes the NaN of an empty range to 0.
    let level = |value: f64| (((value - low) * scale + 0.5) as u8).min(TOP_LEVEL);
    values.iter().map(|&value| if value.is_nan() { MISSING } else { level(value) }).collect()
}

pub(super) fn encode(levels: &[u8], [width, height]: [usize; 2], palette: Palette) -> Result<Vec<u8>> {
    let mut png = Vec::new();
    let mut encoder = png::Encoder::new(&mut png, width as u32, height as u32);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette((0..=MISSING).flat_map(|level| palette.rgb(level)).collect::<Vec<u8>>());
    encoder.set_trns((0..=MISSING).map(|level| if level == MISSING { 0 } else { u8::MAX }).collect::<Vec<u8>>());
    encoder.set_compression(png::Compression::Fast);
    encoder.set_filter(png::Filter::Up);
    encoder.write_header().and_then(|mut writer| writer.write_image_data(levels)).context("cannot encode the PNG")?;
    Ok(png)
}
