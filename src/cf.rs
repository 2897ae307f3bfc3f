//! The CF conventions: calendars, time units, and which coordinate is which axis.

mod axis;
mod calendar;
mod filter;
mod step;
mod time;

pub(crate) use axis::{Axis, text_attr};
pub(crate) use calendar::{Calendar, DAY, DateTime, Instant, SECOND};
pub(crate) use filter::TimeFilter;
pub(crate) use step::Step;
pub(crate) use time::{Period, TimeUnits};
