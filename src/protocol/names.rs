//! The directories that hold the control sockets of named sandboxes.

const PREFIX: &str = "fumehood-control-";

pub fn control_directory(uid: u32) -> String {
    format!("{PREFIX}{uid}")
}

/// No guest can find or make anything of such a name, in any directory. A rule about one place would miss the
/// sandboxes that start later, or under another `XDG_RUNTIME_DIR`.
pub fn is_control_directory(name: &[u8]) -> bool {
    name.strip_prefix(PREFIX.as_bytes())
        .is_some_and(|uid| !uid.is_empty() && uid.iter().all(u8::is_ascii_digit))
}
