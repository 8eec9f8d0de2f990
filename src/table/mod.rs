//! Typed rows of `syscall-tables/`.
