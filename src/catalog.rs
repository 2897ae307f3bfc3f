//! From what the operator names to datasets that are ready to serve, and keeping those current.

mod demo;
mod describe;
mod expand;
mod hints;
mod inspect;
mod load;
mod options;
mod pattern;
mod registry;
mod served;
mod spec;
mod verify;

pub(crate) use demo::demo_folder;
pub(crate) use hints::serve_flags;
pub(crate) use inspect::inspect;
pub(crate) use load::{Engine, Loader};
pub(crate) use options::{EngineOptions, SourceOptions, duration, size};
pub(crate) use pattern::Pattern;
pub(crate) use registry::{Catalog, Status};
pub(crate) use served::Served;
pub(crate) use spec::Spec;
pub(crate) use verify::verify;
