//! Finds a user in an image's `/etc/passwd` and `/etc/group`, as Docker does.

use super::root_files::read_indexed;
use crate::protocol::{Stack, User};
use crate::{Error, Result};

/// Linux's own limit.
const MAX_GROUPS: usize = 65_536;

#[derive(Debug, PartialEq)]
pub struct Account {
    pub user: User,
    pub groups: Vec<u32>,
    pub home: String,
}

/// `spec` is `USER[:GROUP]`, by name or number. `root` is the inode of `/`.
pub fn find(stack: &Stack, root: u64, spec: &str) -> Result<Account> {
    let text = |path: &str| {
        read_indexed(stack, root, path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    choose(&text("/etc/passwd")?, &text("/etc/group")?, spec)
}

fn choose(passwd: &str, groups: &str, spec: &str) -> Result<Account> {
    let (user, group) = spec.split_once(':').unwrap_or((spec, ""));
    let user = if user.is_empty() { "0" } else { user };
    let missing = |what: &str, name: &str| {
        Error::new(format_args!("the image has no {what} `{name:.80}`"))
            .mend("give --user another name, or numbers")
    };
    let entry = entries(passwd)
        .find(|entry| entry[0] == user || id(user).is_some_and(|uid| id(entry[2]) == Some(uid)));
    let [name, _, uid, gid, _, home] = entry.unwrap_or(["", "", user, "0", "", ""]);
    let uid = id(uid).ok_or_else(|| missing("user", user))?;
    let named_group = || id(entries(groups).find(|entry| entry[0] == group)?[2]);
    let gid = if group.is_empty() { id(gid).or(Some(0)) } else { id(group).or_else(named_group) };
    let gid = gid.ok_or_else(|| missing("group", group))?;
    let is_member =
        |entry: &[&str; 6]| group.is_empty() && !name.is_empty() && entry[3].split(',').any(|it| it == name);
    let mut groups: Vec<u32> =
        entries(groups).filter(is_member).filter_map(|entry| id(entry[2])).chain([gid]).collect();
    groups.sort_unstable();
    groups.dedup();
    groups.truncate(MAX_GROUPS);
    Ok(Account { user: User { uid, gid }, groups, home: if home.is_empty() { "/" } else { home }.into() })
}

/// The largest id means "no change" to the kernel.
fn id(digits: &str) -> Option<u32> {
    digits.parse().ok().filter(|id| *id != u32::MAX)
}

fn entries(text: &str) -> impl Iterator<Item = [&str; 6]> {
    text.lines().map(|line| {
        let mut fields = line.trim().split(':');
        std::array::from_fn(|_| fields.next().unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_found_as_docker_finds_it() {
        let passwd = "root:x:0:0:root:/root:/bin/sh\r\n\nbroken\napp:x:70:71::/srv:/bin/sh";
        let groups = "root:x:0:\napp:x:71:\nstaff:x:50:other,app\nempty:x:9:\n";
        let found = |spec| choose(passwd, groups, spec).map(|it| (it.user.to_string(), it.groups, it.home));
        for (spec, user, groups, home) in [
            ("", "0:0", vec![0], "/root"),
            ("app", "70:71", vec![50, 71], "/srv"),
            ("70", "70:71", vec![50, 71], "/srv"),
            ("app:staff", "70:50", vec![50], "/srv"),
            ("12", "12:0", vec![0], "/"),
            ("12:34", "12:34", vec![34], "/"),
        ] {
            assert_eq!(found(spec).unwrap(), (user.into(), groups, home.into()), "{spec}");
        }
        for spec in ["nobody", "broken", "app:none", "4294967295"] {
            assert!(found(spec).unwrap_err().to_string().starts_with("the image has no"), "{spec}");
        }
    }
}
