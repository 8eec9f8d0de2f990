//! The `#!` line of a script, read as Linux reads it.

use super::Errno;

/// How much of a program Linux looks at to tell its format.
pub const HEAD_SIZE: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub struct Shebang<'a> {
    pub interpreter: &'a [u8],
    /// All the rest of the line, as one word.
    pub argument: Option<&'a [u8]>,
}

/// Returns `None` if `head`, the start of a file, is not that of a script.
pub fn parse(head: &[u8]) -> Result<Option<Shebang<'_>>, Errno> {
    let Some(text) = head[..head.len().min(HEAD_SIZE)].strip_prefix(b"#!") else { return Ok(None) };
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let end = text.iter().position(|&byte| byte == b'\n' || byte == 0);
    let is_cut = end.is_none() && head.len() >= HEAD_SIZE;
    // A cut argument is passed on, but a cut interpreter might name another program.
    if is_cut && !text.iter().skip_while(|byte| is_blank(byte)).any(is_blank) {
        return Err(Errno::ENOEXEC);
    }
    let line = &text[..end.unwrap_or(text.len() - usize::from(is_cut))];
    let first = line.iter().position(|byte| !is_blank(byte)).ok_or(Errno::ENOEXEC)?;
    let last = line.iter().rposition(|byte| !is_blank(byte)).unwrap_or(first);
    let line = &line[first..=last];
    let (interpreter, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    let argument = rest.iter().position(|byte| !is_blank(byte)).map(|start| &rest[start..]);
    Ok(Some(Shebang { interpreter, argument }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_the_line_is_one_argument() {
        let shebang = parse(b"#! /bin/sh\t -e -u \necho").unwrap().unwrap();
        assert_eq!(shebang, Shebang { interpreter: b"/bin/sh", argument: Some(b"-e -u") });
    }

    #[test]
    fn an_empty_or_cut_interpreter_is_refused() {
        assert_eq!(parse(b"#!  \n"), Err(Errno::ENOEXEC));
        assert_eq!(parse(&[b"#!/", &[b'x'; 300][..]].concat()), Err(Errno::ENOEXEC));
        assert_eq!(parse(b"\x7fELF"), Ok(None));
    }
}
