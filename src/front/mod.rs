//! The trusted side of a sandbox: standard streams, outbound connections, saved changes and clean-up.

pub mod site;
