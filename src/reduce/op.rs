//! The statistics, and how each is described.

use crate::cf::text_attr;
use crate::error::{Error, Result};
use crate::values::{Attrs, DType, Meaning};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Op {
    Mean,
    Min,
    Max,
    Sum,
    Std,
    Count,
    /// From 0 to 100.
    Percentile(f64),
}

impl Op {
    pub const CHOICES: &str = "mean, min, max, sum, std, count, median, or a percentile from p0 to p100";

    pub fn parse(text: &str) -> Result<Self> {
        Ok(match text.trim().to_lowercase().as_str() {
            "mean" => Self::Mean,
            "min" => Self::Min,
            "max" => Self::Max,
            "sum" => Self::Sum,
            "std" => Self::Std,
            "count" => Self::Count,
            "median" => Self::Percentile(50.0),
            other => {
                let percent = other.strip_prefix('p').and_then(|number| number.parse().ok());
                let unknown = || Error::request(format!("there is no statistic {text:?}; op is {}", Self::CHOICES));
                Self::Percentile(percent.filter(|percent| (0.0..=100.0).contains(percent)).ok_or_else(unknown)?)
            }
        })
    }

    pub fn meaning(self) -> Meaning {
        if self == Self::Count { Meaning::plain(DType::I64) } else { Meaning::unpacked(DType::F64) }
    }

    /// The attributes of a variable once it is reduced along the dimension `time`.
    pub fn describe(self, attrs: &Attrs, time: &str) -> Attrs {
        let method = match self {
            Self::Mean => "mean".into(),
            Self::Min => "minimum".into(),
            Self::Max => "maximum".into(),
            Self::Sum => "sum".into(),
            Self::Std => "standard_deviation".into(),
            Self::Count => "count".into(),
            Self::Percentile(50.0) => "median".into(),
            Self::Percentile(percent) => format!("percentile (comment: p{percent})"),
        };
        let methods = format!("{} {time}: {method}", text_attr(attrs, "cell_methods").unwrap_or_default());
        let mut attrs = attrs.clone();
        // Readers mask by these, and they describe the stored values.
        attrs.retain(|name, _| !["valid_range", "valid_min", "valid_max", "actual_range"].contains(&name.as_str()));
        attrs.insert("cell_methods".into(), methods.trim().into());
        if self == Self::Count {
            attrs.shift_remove("standard_name");
            attrs.insert("units".into(), "1".into());
        }
        attrs
    }
}
