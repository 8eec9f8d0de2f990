//! Audit logs, the reports made from them, and the lines of `trace`.

use std::io::Cursor;

use super::input::{BASE, Input};
use crate::audit::{LogReader, Secrets};
use crate::kernel::abi::{Errno, GuestMemory, SysResult};
use crate::kernel::decode::Decoder;
use crate::report::{Page, Report};

fn assert_safe_for_a_terminal(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

/// Whatever a log holds, its reports hold only text.
pub fn audit_log(data: &[u8]) {
    let open = || LogReader::new(Cursor::new(data.to_vec()), "log".into());
    match open().and_then(|log| Report::read(log, None)) {
        Err(error) => assert_safe_for_a_terminal(&error.to_string()),
        Ok(report) => {
            let styles = ["\x1b[0m", "\x1b[1m", "\x1b[2m", "\x1b[31m", "\x1b[32m", "\x1b[33m"];
            let plain = styles.iter().fold(report.to_string(), |text, style| text.replace(style, ""));
            assert_safe_for_a_terminal(&plain);
            assert_safe_for_a_terminal(&report.to_json());
            assert_safe_for_a_terminal(&report.to_sarif(data));
            // A run has nothing new on itself, unless its lists were full.
            let again = open().and_then(|log| Report::read(log, Some(report))).unwrap();
            assert!(again.severity.is_none() || data.len() > 16 << 10);
            let mut page = Vec::new();
            open().and_then(|log| Page::read(log, None)).unwrap().write(&mut page).unwrap();
            let own = include_str!("../report/page.html").matches("</script").count();
            assert_eq!(String::from_utf8(page).unwrap().matches("</script").count(), own);
        }
    }
}

struct Memory<'a>(&'a [u8]);

impl GuestMemory for Memory<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> SysResult<()> {
        let rest = self.0.get(address.wrapping_sub(BASE) as usize..).ok_or(Errno::EFAULT)?;
        buffer.copy_from_slice(rest.get(..buffer.len()).ok_or(Errno::EFAULT)?);
        Ok(())
    }

    fn write(&self, _: u64, _: &[u8]) -> SysResult<()> {
        panic!("the decoder must never write");
    }
}

/// Any call is spelled as one short line. Takes a call, its result, then the guest's memory.
pub fn trace_line(data: &[u8]) {
    let mut input = Input(data);
    let (row, args) = input.call();
    let width = *input.pick(&[1, 8]);
    let result = input.number(width).cast_signed();
    let mut memory = input.0.to_vec();
    memory.resize(4096, 0);
    let decoder = Decoder {
        memory: &Memory(&memory),
        secrets: &Secrets::default(),
        shown: crate::kernel::decode::SHOWN,
    };
    let line = decoder.finish(decoder.enter(row.number, args), Some(result));
    assert!(line.len() < 1 << 20 && !line.contains(char::is_control), "{line:?}");
}
