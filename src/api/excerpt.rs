//! The two ends of a stream of any length. The middle is the part least likely to matter.

use std::collections::VecDeque;

pub struct Excerpt {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl Excerpt {
    /// Keeps about `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, head: Vec::new(), tail: VecDeque::new(), total: 0 }
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        // Each end keeps a character more than it shows, so that the cut can fall between two.
        let end = self.limit / 2 + char::MAX_LEN_UTF8;
        let (first, rest) = bytes.split_at(bytes.len().min(end - self.head.len()));
        self.head.extend(first);
        self.tail.extend(&rest[rest.len().saturating_sub(end)..]);
        self.tail.drain(..self.tail.len().saturating_sub(end));
        self.total += bytes.len() as u64;
    }

    /// With a notice in place of what was cut.
    pub fn into_bytes(self) -> Vec<u8> {
        let mut bytes = self.head;
        bytes.extend(self.tail);
        if self.total > self.limit as u64 {
            let (head, tail) =
                (boundary(&bytes, self.limit / 2), boundary(&bytes, bytes.len() - self.limit / 2));
            let cut = self.total - bytes.len() as u64 + tail.saturating_sub(head) as u64;
            let notice = format!("\n[{cut} bytes cut; redirect the output to a file to see all of it]\n");
            bytes.splice(head..tail.max(head), notice.into_bytes());
        }
        bytes
    }
}

/// The nearest index at or before `at` that splits no UTF-8 character.
pub fn boundary(bytes: &[u8], at: usize) -> usize {
    (at.saturating_sub(3)..=at)
        .rfind(|&index| bytes.get(index).is_none_or(|byte| byte & 0xc0 != 0x80))
        .unwrap_or(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cutting_keeps_both_ends_and_whole_characters() {
        let mut excerpt = Excerpt::new(20_000);
        format!("<<{}>>", "€".repeat(10_000)).as_bytes().chunks(1000).for_each(|chunk| excerpt.extend(chunk));
        assert!(excerpt.head.len() + excerpt.tail.len() < 20_010);
        let cut = String::from_utf8(excerpt.into_bytes()).unwrap();
        assert!(cut.starts_with("<<€") && cut.ends_with("€>>"));
        assert!(cut.contains("[10005 bytes cut;"), "{}", cut.replace('€', ""));
    }
}
