//! The setting `scope`.

/// How far from its seeds a crawl may go.
// The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    /// The seeds' hosts, with or without `www.`, over http or https.
    #[default]
    Host,
    /// As `Host`, and only in or below a seed's folder.
    Prefix,
    /// The seeds' registrable domains, with every subdomain.
    Domain,
    /// Every host.
    Any,
}

impl Scope {
    pub(crate) fn is_wider_than(self, other: Self) -> bool {
        let width = |scope| match scope {
            Self::Prefix => 0,
            Self::Host => 1,
            Self::Domain => 2,
            Self::Any => 3,
        };
        width(self) > width(other)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Prefix => "prefix",
            Self::Domain => "domain",
            Self::Any => "any",
        }
    }
}
