//! Keeps a statically linked glibc from loading the host's name service modules.
//!
//! They are built for the host's own C library, and can crash a program that carries another.

/// Looks up hosts and users only in the ways that glibc has built in, whatever `nsswitch.conf` says.
/// Does nothing in a program that is linked dynamically. Call it before there are other threads.
pub fn use_only_built_in() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: both are C strings. It fails only for lack of memory.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
