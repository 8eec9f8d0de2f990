//! Which file an interpreter has been told to run. It is a guess for the account, and nothing is enforced by it.

use std::sync::Arc;

use crate::kernel::abi::path;
use crate::kernel::vfs::{Caller, Dentry, FileType};

const SHELLS: &[&str] = &["ash", "bash", "dash", "ksh", "sh", "zsh"];
/// Without a version at the end. The dynamic linker runs the program that it is given too.
const OTHERS: &[&str] =
    &["bun", "java", "ld-linux", "ld-musl", "lua", "node", "nodejs", "perl", "php", "python", "ruby"];
/// An option's own argument may come first.
const MAX_CANDIDATES: usize = 3;

/// `argv` is the arguments, each terminated. Returns the one that names the file, and the file.
pub fn find<'a>(
    caller: &Caller,
    cwd: &Arc<Dentry>,
    program: &Arc<Dentry>,
    argv: &'a [u8],
) -> Option<(&'a [u8], Arc<Dentry>)> {
    let program = program.path()?;
    let resolve = |word| Some((word, caller.walk_from(cwd).resolve(word, true).ok()?.dentry));
    candidates(path::file_name(&program), argv)
        .filter_map(resolve)
        .find(|(_, it)| it.kind() == FileType::Regular)
}

fn candidates<'a>(program: &[u8], argv: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let is_among = |names: &[&str]| {
        let rest = names.iter().filter_map(|name| program.strip_prefix(name.as_bytes()));
        rest.into_iter().any(|rest| rest.first().is_none_or(|next| b"0123456789-".contains(next)))
    };
    let (is_shell, is_other) = (is_among(SHELLS), is_among(OTHERS));
    // After one of these, the code is in the arguments or in a library.
    let gives_code = move |word: &[u8]| match word {
        [b'-', b'-', long @ ..] => matches!(long, b"eval" | b"print"),
        [b'-', letters @ ..] if is_shell => letters.contains(&b'c') || letters.contains(&b's'),
        [b'-', .., b'c' | b'e' | b'E' | b'm' | b'p'] | [b'-', b'm', ..] | b"-" => true,
        _ => false,
    };
    let words = argv.split(|byte| *byte == 0).skip(1).take_while(move |word| !gives_code(word));
    let count = if is_shell || is_other { MAX_CANDIDATES } else { 0 };
    words.filter(|word| !word.is_empty() && !word.starts_with(b"-")).take(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_interpreter_has_a_script_and_only_without_code_in_its_arguments() {
        for (program, words, expected) in [
            ("dash", "sh -e a.sh b", Some("a.sh")),
            ("dash", "sh -ec a.sh", None),
            ("python3.11", "python -u -B a.py", Some("a.py")),
            ("python3.11", "python -Im pip install a.py", None),
            ("node", "node --no-warnings a.js", Some("a.js")),
            ("perl", "perl -pe s/a/b/ a", None),
            ("java", "java -jar a.jar", Some("a.jar")),
            ("ld-linux-x86-64.so.2", "ld.so ./a", Some("./a")),
            ("shred", "shred a", None),
            ("javac", "javac A.java", None),
        ] {
            let argv = words.replace(' ', "\0");
            assert_eq!(
                candidates(program.as_bytes(), argv.as_bytes()).next(),
                expected.map(str::as_bytes),
                "{words}"
            );
        }
    }
}
