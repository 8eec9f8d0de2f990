//! Carries a WebSocket once it is open. Its messages are not judged.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::body::Transfer;
use super::head::Framing;
use super::peer::{Broken, Peer, Writer, write};
use super::scrubber::Scrubber;

/// Returns when the site is done. The watchers are shown what the guest sends and receives.
pub async fn carry(
    guest: &mut Peer,
    site: &mut Peer,
    scrubber: &mut Scrubber,
    sent: &mut dyn FnMut(&[u8]),
    received: &mut dyn FnMut(&[u8]),
) {
    let outward = async {
        let (from, to, scrubber) = (&mut guest.reader, &mut site.writer, &mut Scrubber::default());
        _ = Transfer { from, to, scrubber, watch: sent }.body(Framing::UntilClose).await;
        _ = site.writer.shutdown().await;
        std::future::pending().await
    };
    let mut inward = Transfer { from: &mut site.reader, to: &mut guest.writer, scrubber, watch: received };
    tokio::select! {
        () = outward => {}
        () = async { while pass_frame(&mut inward).await.is_ok() {} } => {}
    }
}

/// Frame by frame, since the scrubber would otherwise hold back the end of a message.
async fn pass_frame(transfer: &mut Transfer<'_, Writer>) -> Result<(), Broken> {
    let mut header = [0; 10];
    transfer.from.read_exact(&mut header[..2]).await.map_err(|_| Broken::Sender)?;
    let (short, end) = match header[1] {
        short @ ..126 => (short, 2),
        126 => (0, 4),
        127 => (0, 10),
        _ => return Err(Broken::Malformed("a server's frame is masked")),
    };
    transfer.from.read_exact(&mut header[2..end]).await.map_err(|_| Broken::Sender)?;
    let length = header[2..end].iter().fold(u64::from(short), |length, byte| length << 8 | u64::from(*byte));
    write(transfer.to, &header[..end]).await?;
    (transfer.watch)(&header[..end]);
    transfer.body(Framing::Length(length)).await
}
