//! Routes.

pub(super) fn routes() -> Vec<super::Route> {
    Vec::new()
}
