//! Reads DNS questions and writes their answers (RFC 1035). Pure.

use std::net::IpAddr;

const HEADER: usize = 12;
const LONGEST_NAME: usize = 255;
const LONGEST_LABEL: usize = 63;
const SECONDS_TO_LIVE: u32 = 3600;

const TYPE_A: u16 = 1;
const TYPE_AAAA: u16 = 28;
const CLASS_INTERNET: u16 = 1;

const IS_RESPONSE: u16 = 0x8000;
const OPERATION: u16 = 0x7800;
const AUTHORITATIVE: u16 = 0x0400;
const RECURSION_DESIRED: u16 = 0x0100;
const RECURSION_AVAILABLE: u16 = 0x0080;
const NO_SUCH_NAME: u16 = 3;
/// Points at the name in the question.
const SAME_NAME: u16 = 0xc000 | HEADER as u16;

pub struct Question<'a> {
    /// As it was spelt, so that a secret in it is recognised, but with no final dot. A dot inside a label is written `\.`.
    pub name: Vec<u8>,
    pub kind: u16,
    id: u16,
    flags: u16,
    /// The name, type and class as they were asked.
    section: &'a [u8],
}

impl<'a> Question<'a> {
    /// `None` unless `message` is a plain query with one question.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let word = |at: usize| Some(u16::from_be_bytes(*message.get(at..)?.first_chunk()?));
        let (id, flags) = (word(0)?, word(2)?);
        if flags & (IS_RESPONSE | OPERATION) != 0 || word(4)? != 1 {
            return None;
        }
        let (mut name, mut at) = (Vec::new(), HEADER);
        while let length @ 1.. = usize::from(*message.get(at)?) {
            if length > LONGEST_LABEL || at + 1 + length - HEADER >= LONGEST_NAME {
                return None;
            }
            name.extend((at > HEADER).then_some(b'.'));
            for byte in message.get(at + 1..at + 1 + length)? {
                name.extend((*byte == b'.').then_some(b'\\'));
                name.push(*byte);
            }
            at += 1 + length;
        }
        Some(Self { name, kind: word(at + 1)?, id, flags, section: message.get(HEADER..at + 5)? })
    }

    /// Answers with those of `addresses` that are of the type asked for. With none at all, the name does not exist.
    pub fn answer(&self, addresses: &[IpAddr]) -> Vec<u8> {
        let records: Vec<Vec<u8>> = addresses
            .iter()
            .filter_map(|address| match (address, self.kind) {
                (IpAddr::V4(v4), TYPE_A) => Some(v4.octets().into()),
                (IpAddr::V6(v6), TYPE_AAAA) => Some(v6.octets().into()),
                _ => None,
            })
            .collect();
        let code = if addresses.is_empty() { NO_SUCH_NAME } else { 0 };
        let flags = IS_RESPONSE | AUTHORITATIVE | RECURSION_AVAILABLE | self.flags & RECURSION_DESIRED | code;
        let mut message = [self.id, flags, 1, records.len() as u16, 0, 0].map(u16::to_be_bytes).concat();
        message.extend(self.section);
        for data in records {
            message.extend([SAME_NAME, self.kind, CLASS_INTERNET].map(u16::to_be_bytes).concat());
            message.extend(SECONDS_TO_LIVE.to_be_bytes());
            message.extend((data.len() as u16).to_be_bytes());
            message.extend(data);
        }
        message
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(name: &[u8], kind: u8) -> Vec<u8> {
        [b"\x12\x34\x01\x00\0\x01\0\0\0\0\0\0", name, &[0, 0, kind, 0, 1]].concat()
    }

    #[test]
    fn an_answer_repeats_the_question_as_it_was_spelt() {
        let (asked, address) = (query(b"\x01A\x04TeSt", 1), [[198, 18, 0, 2].into()]);
        let question = Question::parse(&asked).unwrap();
        assert_eq!(question.name, b"A.TeSt");
        let record = b"\xc0\x0c\0\x01\0\x01\0\0\x0e\x10\0\x04\xc6\x12\0\x02";
        assert_eq!(
            question.answer(&address),
            [b"\x12\x34\x85\x80\0\x01\0\x01\0\0\0\0", &asked[12..], record].concat()
        );
        assert_eq!(question.answer(&[])[2..8], *b"\x85\x83\0\x01\0\0");
        let other_type = query(b"\x01a\x04test", 28);
        assert_eq!(Question::parse(&other_type).unwrap().answer(&address)[2..8], *b"\x85\x80\0\x01\0\0");
    }

    #[test]
    fn a_dot_inside_a_label_is_no_separator() {
        assert_eq!(Question::parse(&query(b"\x06a.test", 1)).unwrap().name, br"a\.test");
    }

    #[test]
    fn malformed_questions_are_refused() {
        let whole = query(b"\x01a\x04test", 1);
        assert!((0..whole.len()).all(|length| Question::parse(&whole[..length]).is_none()));
        assert!(Question::parse(&query(&b"\x01a".repeat(127), 1)).is_some());
        for name in [&b"\x01a".repeat(128)[..], b"\xc0\x0c", &[64; 65]] {
            assert!(Question::parse(&query(name, 1)).is_none());
        }
    }
}
