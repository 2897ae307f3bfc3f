//! `zarrgate export`.

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_args: &Args) -> crate::error::Result<()> {
    Err(crate::error::Error::request("export is not built yet"))
}
