use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

/// Where a provider listens: `unix:///path`, or `http://` with a loopback address.
///
/// Requests carry cloud credentials in the clear, so nothing that leaves the host is accepted.
/// No name is ever resolved; `localhost` stands for `127.0.0.1`.
///
/// ```
/// use mcm_provider_remote::Endpoint;
///
/// assert!("unix:///run/provider.sock".parse::<Endpoint>().is_ok());
/// assert!("http://127.0.0.1:9000".parse::<Endpoint>().is_ok());
/// assert!("http://provider.example:9000".parse::<Endpoint>().is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(pub(crate) Address);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Unix(PathBuf),
    Loopback(SocketAddr),
}

/// Why a text is no [`Endpoint`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidEndpoint {
    /// The scheme is neither `unix` nor `http`.
    #[error("expected unix:///path/to/socket or http://127.0.0.1:PORT")]
    Scheme,
    /// The socket's path is relative, or names a folder.
    #[error("expected the absolute path of a socket file, as in unix:///run/provider.sock")]
    SocketPath,
    /// The operating system cannot use the path for a socket.
    #[error("the path cannot be that of a socket: {0}")]
    UnusablePath(String),
    /// The host is not a loopback address.
    #[error("{0:?} is not a loopback address, and cloud credentials must not leave this host")]
    NotLoopback(String),
    /// The port is not a 16-bit number.
    #[error("{0:?} is not a port number")]
    Port(String),
    /// The URL has more than a host and a port.
    #[error("an http:// endpoint takes only an address and a port: no user, path or query")]
    ExtraParts,
}

impl FromStr for Endpoint {
    type Err = InvalidEndpoint;

    fn from_str(url: &str) -> Result<Self, InvalidEndpoint> {
        match url.split_once("://") {
            Some(("unix", path)) => socket_path(path).map(Address::Unix),
            Some(("http", authority)) => loopback_address(authority).map(Address::Loopback),
            _ => Err(InvalidEndpoint::Scheme),
        }
        .map(Self)
    }
}

fn socket_path(path: &str) -> Result<PathBuf, InvalidEndpoint> {
    if !path.starts_with('/') || path.ends_with('/') {
        return Err(InvalidEndpoint::SocketPath);
    }
    std::os::unix::net::SocketAddr::from_pathname(path)
        .map_err(|error| InvalidEndpoint::UnusablePath(error.to_string()))?;
    Ok(path.into())
}

fn loopback_address(authority: &str) -> Result<SocketAddr, InvalidEndpoint> {
    let authority = authority.strip_suffix('/').unwrap_or(authority);
    if authority.contains(['/', '?', '#', '@']) {
        return Err(InvalidEndpoint::ExtraParts);
    }
    let (host, port) = match authority.rsplit_once(':') {
        Some(parts) if !authority.ends_with(']') => parts,
        _ => (authority, "80"),
    };
    let ip = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(v6) => v6.parse().ok().map(IpAddr::V6),
        None if host == "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        None => host.parse().ok().map(IpAddr::V4),
    };
    let ip = ip.filter(IpAddr::is_loopback);
    let ip = ip.ok_or_else(|| InvalidEndpoint::NotLoopback(host.to_owned()))?;
    let port = port.parse().map_err(|_| InvalidEndpoint::Port(port.to_owned()))?;
    Ok(SocketAddr::new(ip, port))
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Address::Unix(path) => write!(f, "unix://{}", path.display()),
            Address::Loopback(address) => write!(f, "http://{address}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_endpoints_are_accepted() {
        for (url, shown) in [
            ("unix:///run/p.sock", "unix:///run/p.sock"),
            ("http://127.0.0.1:9000", "http://127.0.0.1:9000"),
            ("http://127.0.0.2:9000/", "http://127.0.0.2:9000"),
            ("http://localhost:9000", "http://127.0.0.1:9000"),
            ("http://[::1]:9000", "http://[::1]:9000"),
            ("http://[::1]", "http://[::1]:80"),
        ] {
            assert_eq!(url.parse::<Endpoint>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn everything_else_is_refused_with_its_reason() {
        use InvalidEndpoint::*;
        for (url, reason) in [
            ("", Scheme),
            ("/run/p.sock", Scheme),
            ("https://127.0.0.1:9000", Scheme),
            ("unix://run/p.sock", SocketPath),
            ("unix:///", SocketPath),
            ("http://", NotLoopback(String::new())),
            ("http://0.0.0.0:9000", NotLoopback("0.0.0.0".into())),
            ("http://192.0.2.1:9000", NotLoopback("192.0.2.1".into())),
            ("http://[2001:db8::1]:9000", NotLoopback("[2001:db8::1]".into())),
            ("http://127.0.0.1.example", NotLoopback("127.0.0.1.example".into())),
            ("http://127.0.0.1:65536", Port("65536".into())),
            ("http://127.0.0.1:80@provider.example", ExtraParts),
            ("http://127.0.0.1:9000/v1", ExtraParts),
        ] {
            assert_eq!(url.parse::<Endpoint>(), Err(reason), "{url}");
        }
        let too_long = format!("unix:///{}", "a".repeat(200));
        assert!(matches!(too_long.parse::<Endpoint>(), Err(UnusablePath(_))));
    }
}

#[cfg(test)]
mod properties;
