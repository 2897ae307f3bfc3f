//! Tells time, latitude and longitude from a coordinate's attributes, or failing that its name.

use crate::values::Attrs;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Axis {
    Time,
    Latitude,
    Longitude,
}

pub(crate) fn text_attr<'a>(attrs: &'a Attrs, name: &str) -> Option<&'a str> {
    attrs.get(name)?.as_str().map(str::trim)
}

impl Axis {
    /// The axis that a word stands for wherever a user names a dimension.
    pub fn from_alias(word: &str) -> Option<Self> {
        match word.to_lowercase().as_str() {
            "time" => Some(Self::Time),
            "lat" | "latitude" => Some(Self::Latitude),
            "lon" | "longitude" => Some(Self::Longitude),
            _ => None,
        }
    }

    pub fn of(name: &str, attrs: &Attrs) -> Option<Self> {
        let lower = |key| text_attr(attrs, key).unwrap_or_default().to_lowercase();
        let (units, standard_name) = (lower("units"), lower("standard_name"));
        // Rotated and projected coordinates are not geographic, whatever their units or names say.
        if standard_name.starts_with("grid_l") || standard_name.starts_with("projection_") {
            return None;
        }
        let direction =
            units.strip_prefix("degree").map(|rest| rest.trim_start_matches('s').trim_start_matches(['_', ' ']));
        match (direction, standard_name.as_str()) {
            (Some("north" | "n" | "latitude"), _) | (_, "latitude") => Some(Self::Latitude),
            (Some("east" | "e" | "longitude"), _) | (_, "longitude") => Some(Self::Longitude),
            (_, "time") => Some(Self::Time),
            _ if units.contains(" since ") || lower("axis") == "t" => Some(Self::Time),
            _ => Self::from_alias(name)
                .filter(|&axis| axis == Self::Time || units.is_empty() || units.starts_with("deg")),
        }
    }
}
