//! Opens a TCP port. As in Go, `0.0.0.0` and `::` both mean every address of IPv4 and IPv6.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 1024;

pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let (socket, address) = socket_for(address, dual_stack_socket)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The socket, and the address to bind it to.
fn socket_for(
    address: SocketAddr,
    dual_stack_socket: fn() -> io::Result<TcpSocket>,
) -> io::Result<(TcpSocket, SocketAddr)> {
    let port = address.port();
    Ok(match address.ip() {
        ip if ip.is_unspecified() => match dual_stack_socket() {
            Ok(socket) => (socket, (Ipv6Addr::UNSPECIFIED, port).into()),
            // The kernel has no IPv6.
            Err(_) => (TcpSocket::new_v4()?, (Ipv4Addr::UNSPECIFIED, port).into()),
        },
        IpAddr::V4(_) => (TcpSocket::new_v4()?, address),
        IpAddr::V6(_) => (TcpSocket::new_v6()?, address),
    })
}

/// Takes IPv4 connections too, whatever `net.ipv6.bindv6only` says.
fn dual_stack_socket() -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v6()?;
    SockRef::from(&socket).set_only_v6(false)?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_without_ipv6_gets_ipv4() {
        for (given, want) in
            [("0.0.0.0:1", "0.0.0.0:1"), ("[::]:1", "0.0.0.0:1"), ("127.0.0.1:1", "127.0.0.1:1")]
        {
            let no_ipv6 = || Err(io::ErrorKind::Unsupported.into());
            let (socket, address) = socket_for(given.parse().unwrap(), no_ipv6).unwrap();
            assert_eq!(address.to_string(), want);
            assert!(socket.local_addr().unwrap().is_ipv4());
        }
    }
}
