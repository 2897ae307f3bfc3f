//! edr
