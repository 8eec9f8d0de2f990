//! The headers of ELF programs and scripts.

use crate::kernel::abi::elf::{Header, Layout};
use crate::kernel::abi::{page_size, shebang};

/// The loader is only ever told to map within the range that it finds free.
pub fn program(data: &[u8]) {
    if let Ok(Some(line)) = shebang::parse(data) {
        let words = [line.interpreter, line.argument.unwrap_or_default()].concat();
        assert!(!line.interpreter.is_empty() && words.len() < shebang::HEAD_SIZE);
        assert!(!words.contains(&0) && !words.contains(&b'\n'));
    }
    let Ok(header) = Header::parse(data) else { return };
    let table = data.get(header.table().offset as usize..).and_then(|rest| rest.get(..header.table().length));
    let Some(Layout { image, segments, .. }) = table.and_then(|table| header.layout(table).ok()) else {
        return;
    };
    assert!(
        image.low % page_size() == 0
            && image.high % page_size() == 0
            && image.high <= crate::kernel::arch::ADDRESS_LIMIT
    );
    assert!(image.align.is_power_of_two() && (image.low..image.high).contains(&image.entry));
    assert_eq!(segments.len() as u64, image.segment_count);
    for segment in &segments {
        assert!(image.low <= segment.address && segment.address + segment.memory_size <= image.high);
        assert!(segment.file_size <= segment.memory_size);
    }
}
