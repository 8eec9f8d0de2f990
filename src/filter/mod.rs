//! Compiles the table and a policy into the guest's seccomp filter.
