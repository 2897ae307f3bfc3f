//! A connection that sends mirrored bytes from their file.

use std::fs::File;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;

use crate::memory::mirror_of;

pub(super) fn socket(stream: TcpStream) -> impl AsyncRead + AsyncWrite + Unpin {
    let _ = stream.set_nodelay(true);
    // A client that stops reading would hold its reply's memory for ever.
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, 120_000);
    let (reader, writer) = stream.into_split();
    tokio::io::join(reader, Sender(writer))
}

struct Sender(OwnedWriteHalf);

impl Sender {
    fn poll_send(&self, context: &mut Context, file: &File, mut offset: u64, len: usize) -> Poll<io::Result<usize>> {
        let stream: &TcpStream = self.0.as_ref();
        loop {
            ready!(stream.poll_write_ready(context))?;
            let send = || {
                cfg_select! {
                    target_os = "linux" => Ok(rustix::fs::sendfile(stream, file, Some(&mut offset), len)?),
                    _ => Err(io::ErrorKind::Unsupported.into()),
                }
            };
            match stream.try_io(Interest::WRITABLE, send) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
    }
}

impl AsyncWrite for Sender {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        match slices.iter().enumerate().find_map(|(at, slice)| Some((at, mirror_of(slice)?))) {
            Some((0, (file, offset))) => self.poll_send(context, &file, offset, slices[0].len()),
            found => Pin::new(&mut self.0)
                .poll_write_vectored(context, &slices[..found.map_or(slices.len(), |found| found.0)]),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
