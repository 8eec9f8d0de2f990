//! Paths, which are bytes and not text.

/// The longest path, its terminator included.
pub const PATH_MAX: usize = 4096;
pub const NAME_MAX: usize = 255;

pub fn is_absolute(path: &[u8]) -> bool {
    path.first() == Some(&b'/')
}

/// The non-empty pieces between slashes, `.` and `..` among them.
pub fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}

/// Puts exactly one slash between two paths, unless one of them is empty.
pub fn join(directory: &[u8], rest: &[u8]) -> Vec<u8> {
    let needs_slash = !directory.is_empty() && !rest.is_empty() && !directory.ends_with(b"/");
    [directory, if needs_slash { b"/" } else { b"" }, rest].concat()
}

/// Splits off the first component. What is left has no leading slash.
pub fn split_first(path: &[u8]) -> (&[u8], &[u8]) {
    let path = trim_leading_slashes(path);
    let (name, rest) = path.split_at(path.iter().position(|&byte| byte == b'/').unwrap_or(path.len()));
    (name, trim_leading_slashes(rest))
}

/// Splits a path without redundant slashes into its directory and its last component.
pub fn split_last(path: &[u8]) -> (&[u8], &[u8]) {
    let slash = path.iter().rposition(|&byte| byte == b'/');
    slash.map_or((b"", path), |slash| (&path[..slash], &path[slash + 1..]))
}

pub fn trim_leading_slashes(path: &[u8]) -> &[u8] {
    &path[path.iter().take_while(|&&byte| byte == b'/').count()..]
}

pub fn file_name(path: &[u8]) -> &[u8] {
    components(path).next_back().unwrap_or_default()
}
