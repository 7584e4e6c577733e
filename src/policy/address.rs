//! Addresses that a stranger's page must not be able to steer the crawler to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::normalize::Parts;

/// Whether `address` is loopback, private, link-local or otherwise not on the public internet.
pub(crate) fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => is_private_v4(v4),
        IpAddr::V6(v6) => match embedded_v4(v6) {
            Some(v4) => is_private_v4(v4),
            None => is_private_v6(v6),
        },
    }
}

/// Whether the URL's host is private whatever DNS may say.
pub(crate) fn is_private_host(url: Parts) -> bool {
    url.address().map_or_else(|| is_loopback_host(url), is_private)
}

/// Whether the URL's host is this machine whatever DNS may say.
pub(crate) fn is_loopback_host(url: Parts) -> bool {
    if let Some(address) = url.address() {
        return address.to_canonical().is_loopback();
    }
    let last_label = url.name().trim_end_matches('.').rsplit('.').next();
    last_label == Some("localhost")
}

fn is_private_v4(address: Ipv4Addr) -> bool {
    // "This network", carrier-grade NAT, protocol assignments, benchmarking, multicast and reserved.
    let special =
        matches!(address.octets(), [0, ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18..20, ..] | [224..=255, ..]);
    special || address.is_loopback() || address.is_private() || address.is_link_local()
}

/// Unique-local, link-local, site-local and multicast addresses, and NAT64 for local use.
fn is_private_v6(address: Ipv6Addr) -> bool {
    matches!(address.segments(), [0xfc00..=0xffff, ..] | [0x64, 0xff9b, 1, ..])
}

/// The IPv4 address inside a mapped, compatible, NAT64 or 6to4 address. `::` and `::1` are among them.
fn embedded_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Some((u32::from(high) << 16 | u32::from(low)).into())
        }
        _ => address.to_ipv4(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranges_and_their_edges() {
        let private = "0.0.0.0 10.0.0.1 100.64.0.0 100.127.255.255 127.9.9.9 169.254.169.254 172.16.0.0 172.31.255.255 \
            192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 fc00::1 fd00::1 fe80::1 fec0::1 ff02::1 \
            ::ffff:10.0.0.1 64:ff9b::7f00:1 2002:c0a8:1::";
        let public = "1.1.1.1 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 169.255.0.1 223.255.255.255 \
            2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808";
        for (list, expected) in [(private, true), (public, false)] {
            for address in list.split_whitespace() {
                assert_eq!(is_private(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    #[test]
    fn hosts_that_are_private_by_their_text() {
        for (url, expected) in
            [("http://[::1]:8/", true), ("http://a.localhost./", true), ("http://localhost.test/", false)]
        {
            assert_eq!(is_private_host(Parts::of(url)), expected, "{url}");
        }
    }
}
