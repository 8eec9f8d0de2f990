//! The account of a run: the event schema and its sinks.
