//! A connection that sends mirrored bytes from their file.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::fs::sendfile;
use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};
use tokio::io::{AsyncRead, AsyncWrite, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;

use crate::memory::mirror_of;

pub(super) fn socket(stream: TcpStream) -> impl AsyncRead + AsyncWrite + Unpin {
    // A client that stops reading would hold its reply's memory for ever.
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, 120_000);
    let (reader, writer) = stream.into_split();
    tokio::io::join(reader, Sender(writer))
}

struct Sender(OwnedWriteHalf);

impl Sender {
    fn poll_send(
        &self,
        context: &mut Context,
        mut send: impl FnMut(&TcpStream) -> rustix::io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let stream: &TcpStream = self.0.as_ref();
        loop {
            ready!(stream.poll_write_ready(context))?;
            match stream.try_io(Interest::WRITABLE, || Ok(send(stream)?)) {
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

    fn poll_write_vectored(self: Pin<&mut Self>, context: &mut Context, slices: &[IoSlice]) -> Poll<io::Result<usize>> {
        let mirrored = slices.iter().enumerate().find_map(|(at, slice)| Some((at, mirror_of(slice)?)));
        self.poll_send(context, |stream| {
            let send = |slices: &[IoSlice], flags| match slices {
                [slice] => send(stream, slice, flags),
                _ => sendmsg(stream, slices, &mut SendAncillaryBuffer::default(), flags),
            };
            match &mirrored {
                None => send(slices, SendFlags::empty()),
                Some((0, (file, offset))) => sendfile(stream, file, Some(&mut { *offset }), slices[0].len()),
                // The headers wait for the body, so that both can go in one packet.
                Some((at, _)) => send(&slices[..*at], SendFlags::MORE),
            }
        })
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
