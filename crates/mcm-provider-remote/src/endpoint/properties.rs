use std::net::Ipv6Addr;

use proptest::prelude::*;

use super::*;

const NEAR_MISSES: &str =
    r"(http|https|unix)://(localhost|127\.0\.0\.1|\[::1\]|/run|[\[\]:@/#?.1aü]){0,4}";

proptest! {
    #[test]
    fn of_all_addresses_only_those_of_loopback_are_accepted(
        first in prop_oneof![Just(127), any::<u8>()],
        [b, c, d]: [u8; 3],
        v6 in prop_oneof![0..3_u128, any::<u128>()],
        port: u16,
    ) {
        for (host, is_local) in [
            (format!("{first}.{b}.{c}.{d}"), first == 127),
            (format!("[{}]", Ipv6Addr::from(v6)), v6 == 1),
        ] {
            let url = format!("http://{host}:{port}");
            let shown = url.parse::<Endpoint>().map(|endpoint| endpoint.to_string());
            let want = if is_local { Ok(url) } else { Err(InvalidEndpoint::NotLoopback(host)) };
            prop_assert_eq!(shown, want);
        }
    }

    #[test]
    fn a_socket_keeps_its_path(path in "(/[^/\0]{1,5}){1,4}") {
        prop_assert_eq!(format!("unix://{path}").parse(), Ok(Endpoint(Address::Unix(path.into()))));
    }

    #[test]
    fn whatever_is_accepted_is_local_and_is_read_back(url in prop_oneof![NEAR_MISSES, ".*"]) {
        if let Ok(endpoint) = url.parse::<Endpoint>() {
            let is_local = match &endpoint.0 {
                Address::Unix(path) => path.is_absolute(),
                Address::Loopback(address) => address.ip().is_loopback(),
            };
            prop_assert!(is_local);
            prop_assert_eq!(endpoint.to_string().parse(), Ok(endpoint));
        }
    }
}
