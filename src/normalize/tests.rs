use encoding_rs::{UTF_8, WINDOWS_1252};
use url::{Position, Url};

use super::*;
use crate::testing::{pick, shared};

fn key_with(rules: &KeyRules, url: &str) -> String {
    let seed: Seed = url.parse().unwrap_or_else(|error| panic!("{url}: {error}"));
    let key = rules.key(&seed);
    assert_eq!(rules.fingerprint(seed.as_str()), Fingerprint::of(key.as_bytes()), "{url}");
    key
}

fn key(url: &str) -> String {
    key_with(&KeyRules::default(), url)
}

fn merging(merge: &[Merge]) -> KeyRules {
    KeyRules { merge: merge.to_vec(), ..KeyRules::default() }
}

#[test]
fn the_default_rules() {
    for (url, expected) in [
        ("HTTP://A.test:80/x/../y#z", "http://a.test/y"),
        ("http://a.test?", "http://a.test/"),
        ("http://u:p@a.test/", "http://a.test/"),
        ("http://a.test/%7e%2f%zz|é", "http://a.test/~%2F%25zz%7C%C3%A9"),
        ("http://a.test/?n=2&b&n=1&&UTM_Source=x&%75tm_a", "http://a.test/?b&n=2&n=1"),
        ("http://a.test/a;JSESSIONID=1;v=2/b?PHPSESSID=3", "http://a.test/a;v=2/b"),
        ("http://www.a.test//A/index.html/?b=&q=a+b%20c", "http://www.a.test//A/index.html/?b=&q=a+b%20c"),
    ] {
        assert_eq!(key(url), expected);
    }
}

#[test]
fn each_optional_rule_does_only_its_own_work() {
    let with = |rule, url| key_with(&merging(&[rule]), url);
    assert_eq!(with(Merge::TrailingSlash, "http://www.a.test/A/?Q=/"), "http://www.a.test/A?Q=/");
    assert_eq!(with(Merge::IndexHtml, "http://www.a.test/A/index.html?Q"), "http://www.a.test/A/?Q");
    assert_eq!(with(Merge::Www, "http://www.a.test/A/"), "http://a.test/A/");
    assert_eq!(with(Merge::Www, "http://www.test/"), "http://www.test/");
    assert_eq!(with(Merge::PathCase, "http://www.a.test/A%2f/?Q"), "http://www.a.test/a%2F/?Q");
}

#[test]
fn the_fingerprint_is_a_stored_format() {
    assert_eq!(Fingerprint::of(b"").bits(), 0x99aa06d3014798d86001c324468d497f);
}

fn noise(rng: &mut fastrand::Rng) -> String {
    const PIECES: &str = "/ / / . .. ../ ./ a B c.html % %2e %2F %41 %4 1 ? & = ; # : c: | @ ' \\ é \t [ index.html \
        INDEX.HTM utm_x jsessionid=1 // http:// https://b.test/ http://1.2/ https://xn--a.b/ a-.b ~ + $";
    let pieces: Vec<&str> = PIECES.split(' ').chain([" "]).collect();
    (0..rng.usize(..9)).map(|_| pick(rng, &pieces)).collect()
}

#[test]
fn a_keys_key_is_itself() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..30_000 {
        let rules = merging(
            &[Merge::TrailingSlash, Merge::IndexHtml, Merge::Www, Merge::PathCase]
                .into_iter()
                .filter(|_| rng.bool())
                .collect::<Vec<_>>(),
        );
        let url = format!("http://{}/{}", pick(&mut rng, &["a.test", "www.www.a.test:81", "[::1]"]), noise(&mut rng));
        let once = key_with(&rules, &url);
        assert_eq!(key_with(&rules, &once), once, "{url} with {:?}", rules.merge);
    }
}

#[test]
fn spellings_of_one_url_agree() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..5_000 {
        let words: Vec<String> = (0..4).map(|at| format!("{}{}~{at}", rng.alphabetic(), rng.alphanumeric())).collect();
        let mut spell = || {
            let mut words = words.clone();
            for word in &mut words {
                let escape = |letter: char| match rng.u8(..3) {
                    0 => format!("%{:02x}", letter as u8),
                    1 => format!("%{:02X}", letter as u8),
                    _ => letter.to_string(),
                };
                *word = word.chars().map(escape).collect();
            }
            let mut params = [&*words[2], &words[3], pick(&mut rng, &["", "utm_medium=x", "fbclid=1"])];
            rng.shuffle(&mut params);
            let origin = pick(&mut rng, &["http://a.test", "HTTP://A.TEST:80", "http://a%2Etest:"]);
            let detour = pick(&mut rng, &["/", "/./", "/x/../", "\\"]);
            format!("{origin}/{}{detour}{}?{}{}", words[0], words[1], params.join("&"), pick(&mut rng, &["", "#f"]))
        };
        let (one, other) = (spell(), spell());
        assert_eq!(key(&one), key(&other), "{one} and {other}");
    }
}

fn assert_resolves_as_the_parser_does(base: &str, href: &str) {
    let resolver = Resolver::new(Url::parse(base).unwrap(), UTF_8);
    let parsed = resolver.join(href).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let parsed = parsed.as_ref().map(|url| &url[..Position::AfterQuery]);
    assert_eq!(resolver.resolve(href).ok().as_deref(), parsed, "{href:?} against {base}");
    assert_eq!(resolver.whole(href), resolver.join(href).ok().map(String::from), "{href:?} against {base}");
}

#[test]
fn plain_links_resolve_as_the_parser_resolves_them() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..100_000 {
        let base = format!("{}/{}", pick(&mut rng, &["http://a.test", "https://u@a.test:1/x/y"]), noise(&mut rng));
        assert_resolves_as_the_parser_does(&base, &noise(&mut rng));
    }
}

#[test]
fn every_byte_of_a_query_or_a_fragment_resolves_as_the_parser_resolves_it() {
    for letter in '\0'..='\u{ff}' {
        for path in ["", "a", "/a", "../", "https://b.test/"] {
            for query in [format!("{letter}"), format!("x={letter}y")] {
                assert_resolves_as_the_parser_does("http://a.test/x/y?old", &format!("{path}?{query}"));
                assert_resolves_as_the_parser_does("http://a.test/x/y?old", &format!("{path}#{query}"));
            }
        }
    }
}

#[test]
fn a_query_is_escaped_in_the_pages_encoding() {
    let resolver = Resolver::new(Url::parse("http://a.test/").unwrap(), WINDOWS_1252);
    assert_eq!(resolver.resolve("é?é=ツ").unwrap(), "http://a.test/%C3%A9?%E9=%26%2312484%3B");
}

#[test]
fn seeds_as_people_type_them() {
    for (typed, url) in [
        (" Example.com ", "https://example.com/"),
        ("//example.com:8443/a?b=http://c", "https://example.com:8443/a?b=http://c"),
        ("bücher.example", "https://xn--bcher-kva.example/"),
        ("localhost", "http://localhost/"),
        ("127.0.0.1:443/a", "http://127.0.0.1:443/a"),
        ("[::1]:80", "http://[::1]/"),
        ("http://intranet", "http://intranet/"),
    ] {
        assert_eq!(typed.parse::<Seed>().unwrap().as_str(), url);
    }
    for bad in [
        "",
        "url",
        "42",
        "1.5",
        "/a.b/c",
        "./a",
        "me@a.test",
        "ftp://a.test",
        "mailto:a@b.c",
        "a.test,b.test",
        "htp://a.b",
        "http//a.b",
    ] {
        assert!(bad.parse::<Seed>().is_err(), "{bad}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn shared_web_platform_tests_resolve() {
    let known = std::fs::read_to_string(shared("wpt-url/rust-url-expected_failures.txt")).unwrap();
    let cases: Vec<serde_json::Value> =
        serde_json::from_slice(&std::fs::read(shared("wpt-url/urltestdata.json")).unwrap()).unwrap();
    let (mut ran, mut differing) = (0, Vec::new());
    for case in cases.iter().filter(|case| case.is_object()) {
        let input = case["input"].as_str().unwrap();
        // A base that nothing can be relative to stands for no base.
        let Ok(base) = Url::parse(case["base"].as_str().unwrap_or("about:blank")) else { continue };
        let expected = case["href"].as_str().filter(|href| href.starts_with("http:") || href.starts_with("https:"));
        let expected = expected.and_then(|href| href.split('#').next());
        // Compared as keys, since `url` leaves `^` and `|` in paths where the standard now escapes them.
        let fingerprint = |url: &str| KeyRules::default().fingerprint(url);
        let got = Resolver::new(base.clone(), UTF_8).resolve(input).ok();
        if got.as_deref().map(fingerprint) != expected.map(fingerprint)
            && !known.contains(&format!("<{}> against <{base}>", input.escape_default()))
        {
            differing.push(input);
        }
        ran += 1;
    }
    assert!(ran > 850);
    // The standard has come to accept labels that are not valid Punycode. `url` refuses them, and no such name resolves.
    assert!(differing.len() == 7 && differing.iter().all(|url| url.to_lowercase().contains("xn--")), "{differing:?}");
}

#[test]
#[ignore = "needs ../shared"]
fn shared_crawler_commons_keys() {
    let table = std::fs::read(shared("crawler-commons/normalizer/weirdToNormalizedUrls.csv")).unwrap();
    let mut rows = csv::ReaderBuilder::new();
    rows.has_headers(false).comment(Some(b'#'));
    let reason = |url: &str| match url {
        _ if url.starts_with("file:") || url.starts_with("ftp:") => Some("only http and https are crawled"),
        _ if url.starts_with("http:////") => Some("a URL without a host is invalid"),
        _ if url.contains("//aa") || url.contains("//bb") || url.contains("//foo.html") => {
            Some("an empty segment can name another page")
        }
        _ if url.ends_with("&b=") || url.contains("?b=&") => Some("`b=` and `b` can differ"),
        _ if url.contains("&=1") || url.contains("?=1") => Some("a value without a name can matter"),
        "foo.com/index.html" => Some("a bare host gets https"),
        "https://www.example.org./" => Some("a final dot changes the Host header and the cookies"),
        _ => None,
    };
    let mut ran = 0;
    for row in rows.from_reader(&table[..]).records().map(Result::unwrap) {
        let got = row[0].parse().ok().map(|url| KeyRules::default().key(&url));
        assert_eq!(got.as_deref() == Some(row[1].trim()), reason(&row[0]).is_none(), "{row:?} gave {got:?}");
        ran += 1;
    }
    assert!(ran > 100);
    let invalid = std::fs::read_to_string(shared("crawler-commons/normalizer/invalidUrls.csv")).unwrap();
    assert!(invalid.lines().filter(|line| line.starts_with("http")).all(|url| url.parse::<Seed>().is_err()));
}

#[test]
#[ignore = "needs ../shared"]
fn shared_real_urls_have_stable_keys() {
    let file = std::fs::File::open(shared("urls/kasztp.txt.gz")).unwrap();
    let urls = std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap();
    let hrefs = std::fs::read_to_string(shared("urls/readability-hrefs.txt")).unwrap();
    let mut keys = 0;
    for href in urls.lines().chain(hrefs.lines()) {
        assert_resolves_as_the_parser_does("https://a.test/b/c?d", href);
        if let Ok(url) = href.parse() {
            let once = KeyRules::default().key(&url);
            assert_eq!(key(&once), once);
            keys += 1;
        }
    }
    assert!(keys > 48_000, "{keys}");
}

#[test]
#[ignore = "needs ../shared"]
fn shared_crawler_commons_links_resolve() {
    let table = std::fs::read_to_string(shared("crawler-commons/url-resolve.csv")).unwrap();
    let rows: Vec<_> = table.lines().filter(|row| !row.is_empty() && !row.starts_with('#')).collect();
    assert_eq!(rows.len(), 22);
    for row in rows {
        let cells: Vec<_> = row.split(", ").map(|cell| cell.trim_matches('"')).collect();
        let base = Url::parse(if cells[1].is_empty() { "about:blank" } else { cells[1] }).unwrap();
        // Fragments are cut, and only http and https are crawled.
        let expected = cells[2].split('#').next().filter(|url| url.starts_with("http"));
        assert_eq!(Resolver::new(base, UTF_8).resolve(cells[0]).ok().as_deref(), expected, "{row}");
    }
}

#[test]
#[cfg(feature = "cli")]
fn a_line_of_a_list_has_the_fingerprint_that_parsing_gives() {
    let mut rng = fastrand::Rng::with_seed(8);
    let pieces = [
        "a", "b.c", "x-", ".", "/", "/", "?", "?", "&", "=", "utm_x", "GCLID", "%7e", "%2e", "#", "'", " ", "1",
        "xn--", "A", ";", "\\", "|",
    ];
    let dropping = |names: &[&str]| KeyRules {
        drop_params: names.iter().map(|name| name.to_string()).collect(),
        merge: Vec::new(),
    };
    let merging = KeyRules { merge: vec![Merge::PathCase, Merge::TrailingSlash], ..KeyRules::default() };
    for rules in [KeyRules::default(), dropping(&["*"]), dropping(&["", "A", "b*"]), merging] {
        let keys = ListKeys::new(rules.clone());
        let mut unparsed = 0;
        for _ in 0..30_000 {
            let mut text = || (0..rng.usize(..5)).map(|_| pick(&mut rng, &pieces)).collect::<String>();
            let url = format!("https://{}a.test/{}{}", text(), text(), text());
            let parsed = url.parse::<Seed>().ok().map(|url| rules.fingerprint(url.as_str()));
            assert_eq!(rules.fingerprint_text(&url), parsed, "{url}");
            if let Some(fingerprint) = keys.fingerprint(&url, &mut String::new()) {
                assert_eq!(Some(fingerprint), parsed, "{url}");
                unparsed += 1;
            }
        }
        assert!(unparsed > 1000, "{unparsed}");
    }
}
