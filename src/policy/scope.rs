//! How far from its seeds a crawl may go.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::Role;
use super::address::is_private_host;
use crate::Scope;
use crate::normalize::{Fingerprint, Parts, push_uniform};

/// Over which schemes a host was given as a seed.
#[derive(Clone, Copy, Default)]
struct Schemes {
    http: bool,
    https: bool,
}

impl Schemes {
    /// Whether `url` is no less secure than a seed.
    fn cover(self, url: Parts) -> bool {
        self.http || (self.https && url.secure)
    }
}

/// A host's two names.
#[derive(Clone, Copy, Default)]
struct Twins {
    bare: Schemes,
    with_www: Schemes,
}

/// The seeds of every run of a crawl, as far as scope and trust need them. Requests read it while seeds are added.
pub(crate) struct SeedHosts {
    scope: Scope,
    known: RwLock<Known>,
}

#[derive(Default)]
struct Known {
    /// By host without `www.`.
    hosts: HashMap<Box<str>, Twins>,
    sites: HashMap<Site, Schemes>,
    /// Hosts with their folders, or registrable domains, as the scope requires.
    regions: HashSet<Box<str>>,
    /// The number of folders of each host, and the registrable domains, as an [`OutsideHost`] names them.
    folders_of_host: HashMap<u32, u32>,
    short_sites: HashSet<u32>,
    count: SeedCount,
}

/// How far the seeds reach. None of the numbers ever falls. The order of the fields is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SeedCount {
    pub hosts: u32,
    /// They are counted only with `--scope prefix`.
    pub folders: u32,
    pub private_hosts: u32,
}

/// What is kept of the links to one host that were outside the scope. The order of the fields is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct OutsideHost {
    /// Short hashes of its name without `www.`, and of its registrable domain.
    #[serde(with = "postcard::fixint::le")]
    host: u32,
    #[serde(with = "postcard::fixint::le")]
    site: u32,
    /// How many of its folders were in the scope.
    folders: u32,
}

impl OutsideHost {
    /// As if none of its folders had been in the scope.
    pub fn without_folders(self) -> Self {
        Self { folders: 0, ..self }
    }
}

fn short_hash(host: &str) -> u32 {
    Fingerprint::of(bare(host).as_bytes()).bits() as u32
}

fn bare(host: &str) -> &str {
    host.strip_prefix("www.").unwrap_or(host)
}

/// The fingerprint of a registrable domain. As a `u128`, its alignment would nearly double the size of a map.
type Site = [u8; 16];

fn site_of(url: Parts) -> Site {
    Fingerprint::of(url.site().as_bytes()).bits().to_le_bytes()
}

fn short_site(site: Site) -> u32 {
    u128::from_le_bytes(site) as u32
}

/// The host and path in one spelling, ending in a slash.
fn as_folder(url: Parts, path: &str) -> String {
    let mut folder = bare(url.host).to_owned();
    push_uniform(&mut folder, path.trim_end_matches('/').as_bytes());
    folder + "/"
}

impl SeedHosts {
    pub fn new(scope: Scope) -> Self {
        Self { scope, known: RwLock::default() }
    }

    fn read(&self) -> RwLockReadGuard<'_, Known> {
        self.known.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Known> {
        self.known.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_empty(&self) -> bool {
        self.read().hosts.is_empty()
    }

    /// `all` has every seed that this has.
    pub fn replace_with(&self, all: Self) {
        *self.write() = std::mem::take(&mut all.write());
    }

    /// True if `seed` adds to what the others gave.
    pub fn add(&self, seed: &str) -> bool {
        let url = Parts::of(seed);
        let mut known = self.write();
        let site = known.sites.entry(site_of(url)).or_default();
        site.https |= url.secure;
        site.http |= !url.secure;
        let twins = known.hosts.entry(bare(url.host).into()).or_default();
        let schemes = if url.host.starts_with("www.") { &mut twins.with_www } else { &mut twins.bare };
        let is_seed = if url.secure { &mut schemes.https } else { &mut schemes.http };
        let was_seed = std::mem::replace(is_seed, true);
        let is_new_region = match self.scope {
            Scope::Prefix => {
                // `/docs` is a folder; `/docs/intro.html` is a file in one.
                let file = url.path().rsplit_once('/').filter(|(_, last)| last.contains('.'));
                known.regions.insert(as_folder(url, file.map_or(url.path(), |(folder, _)| folder)).into())
            }
            Scope::Domain => known.regions.insert(url.site().into()),
            Scope::Host | Scope::Any => false,
        };
        let new_folders = u32::from(is_new_region && self.scope == Scope::Prefix);
        *known.folders_of_host.entry(short_hash(url.host)).or_default() += new_folders;
        known.short_sites.insert(short_site(site_of(url)));
        known.count.hosts = known.hosts.len() as u32;
        known.count.folders += new_folders;
        known.count.private_hosts += u32::from(!was_seed && is_private_host(url));
        is_new_region || !was_seed
    }

    pub fn count(&self) -> SeedCount {
        self.read().count
    }

    /// Adds the host of `url`, which is outside the scope, to the sorted `hosts` unless it is there.
    pub fn add_outside_host(&self, url: Parts, hosts: &mut Vec<OutsideHost>) {
        let host = short_hash(url.host);
        if let Err(place) = hosts.binary_search_by_key(&host, |listed| listed.host) {
            let folders = self.read().folders_of_host.get(&host).copied().unwrap_or(0);
            hosts.insert(place, OutsideHost { host, site: short_site(site_of(url)), folders });
        }
    }

    /// Whether the links to a host that were outside an earlier scope can be inside this one.
    pub fn may_take_in(&self, outside: OutsideHost) -> bool {
        let known = self.read();
        match self.scope {
            Scope::Any => true,
            Scope::Domain => known.short_sites.contains(&outside.site),
            Scope::Host => known.folders_of_host.contains_key(&outside.host),
            Scope::Prefix => known.folders_of_host.get(&outside.host).is_some_and(|&folders| folders > outside.folders),
        }
    }

    pub fn in_scope(&self, url: Parts, role: Role) -> bool {
        match self.scope {
            Scope::Any => true,
            Scope::Domain => self.read().regions.contains(url.site()),
            // A site's sitemaps lie at its root, whichever folder is wanted.
            Scope::Prefix if role != Role::Sitemap => {
                let folder = as_folder(url, url.path());
                let known = self.read();
                folder.match_indices('/').any(|(slash, _)| known.regions.contains(&folder[..=slash]))
            }
            Scope::Host | Scope::Prefix => self.read().hosts.contains_key(bare(url.host)),
        }
    }

    /// Whether any URL of the host of `url` is in the scope.
    pub fn has_site_of(&self, url: Parts) -> bool {
        self.in_scope(url, Role::Sitemap)
    }

    /// Whether the scope takes in hosts other than the seeds' and their twins.
    pub fn is_open_ended(&self) -> bool {
        matches!(self.scope, Scope::Domain | Scope::Any)
    }

    fn schemes(&self, url: Parts) -> Schemes {
        let twins = self.read().hosts.get(bare(url.host)).copied().unwrap_or_default();
        if url.host.starts_with("www.") { twins.with_www } else { twins.bare }
    }

    /// Whether a seed has exactly this host and port.
    pub fn has_host(&self, url: Parts) -> bool {
        let schemes = self.schemes(url);
        schemes.http || schemes.https
    }

    /// Whether the user's own headers may go to `url`: a seed's host, and no less secure than the seed.
    pub fn gets_headers(&self, url: Parts) -> bool {
        self.schemes(url).cover(url)
    }

    /// Whether the user's cookie file may serve `url`: a seed's registrable domain, and no less secure than the seed.
    pub fn site_gets_cookies(&self, url: Parts) -> bool {
        self.read().sites.get(&site_of(url)).is_some_and(|schemes| schemes.cover(url))
    }

    /// Whether `test` holds for the root of a seed's host, with `www.` or without.
    pub fn any_host(&self, test: impl Fn(Parts) -> bool) -> bool {
        let holds_for = |host: &str| test(Parts { secure: true, host, target: "/" });
        self.read().hosts.keys().any(|host| holds_for(host) || holds_for(&format!("www.{host}")))
    }

    /// The first of `urls` whose registrable domain no seed has.
    pub fn first_of_other_site<'a>(&self, mut urls: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let known = self.read();
        urls.find(|url| {
            let url = Parts::of(url);
            !known.hosts.contains_key(bare(url.host)) && !known.sites.contains_key(&site_of(url))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seeded(scope: Scope, seed: &str) -> SeedHosts {
        let seeds = SeedHosts::new(scope);
        seeds.add(seed);
        seeds
    }

    #[test]
    fn what_each_scope_takes_in() {
        for (scope, seed, inside, outside) in [
            (
                Scope::Host,
                "https://a.test/x/",
                "http://www.a.test/ https://a.test/y",
                "https://b.a.test/ https://a.test:8/",
            ),
            (Scope::Host, "http://www.a.test/", "https://a.test/", "http://a.test@b.test/"),
            (
                Scope::Prefix,
                "http://a.test/~d",
                "https://www.a.test/%7Ed/x http://a.test/~d?q",
                "http://a.test/~dx http://a.test/",
            ),
            (Scope::Prefix, "http://a.test/d/i.html", "http://a.test/d/ http://a.test/d/e/f", "http://a.test/e/d/"),
            (Scope::Domain, "http://b.a.co.uk/", "http://a.co.uk/ https://c.d.a.co.uk/", "http://x.co.uk/"),
            (Scope::Domain, "http://127.0.0.1/", "http://127.0.0.1/x", "http://127.1.0.1/"),
        ] {
            let seeds = seeded(scope, seed);
            for (urls, expected) in [(inside, true), (outside, false)] {
                for url in urls.split(' ') {
                    assert_eq!(seeds.in_scope(Parts::of(url), Role::Page), expected, "{url} from {seed}");
                }
            }
        }
    }

    #[test]
    fn headers_never_leave_the_seeds_host_or_its_encryption() {
        let seeds = seeded(Scope::Any, "https://a.test/");
        let gets = |url| seeds.gets_headers(Parts::of(url));
        assert!(gets("https://a.test/x"));
        assert!(!gets("http://a.test/") && !gets("https://www.a.test/") && !gets("https://a.test:8/"));
    }
}
