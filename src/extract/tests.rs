use std::collections::BTreeSet;
use std::path::Path;

use super::*;
use crate::Settings;
use crate::testing::{pick, shared, shared_archive};

fn scanned(source: &Source, assets: bool) -> Vec<String> {
    Markup::scan(source, Wanted { token: "bot", assets, ..Wanted::default() })
        .links
        .into_iter()
        .map(|(href, _)| href.into_owned())
        .collect()
}

fn utf8(html: &str) -> Source<'_> {
    Source::new(html.as_bytes(), "text/html; charset=utf-8", false)
}

/// Links in the form in which they are compared.
///
/// It is a set, since a browser repeats an `a` that other tags overlap, and moves one out of a table. Line
/// breaks are left out, since URLs ignore them and the scanner does not normalize them.
fn comparable(links: Vec<String>) -> BTreeSet<String> {
    links.iter().map(|href| href.replace(['\r', '\n'], "")).collect()
}

fn assert_agrees(source: &Source, name: &str) -> usize {
    let ours = comparable(scanned(source, false));
    let reference = comparable(reference_links(source).unwrap());
    assert_eq!(ours, reference, "{name}");
    assert_same_tree(&source.text());
    ours.len()
}

#[test]
fn links_are_where_a_browser_finds_them() {
    for (html, expected) in [
        ("<A HREF=1 href=2><area\nhref = '3'/><a/href=4/ ><a title='>'href=\"5\"><abbr href=6><a href=7", "1 3 4/ 5"),
        ("<!-- <a href=1> --><!--><a href=2><!--!><a href=3>--!><a href=4><?x <a href=5><a href=6>", "2 4 6"),
        ("<script>'<a href=1>'<!--<script></script><a href=2>--></script ><a href=3>", "3"),
        (
            "<title><a href=1></title><textarea><a href=2></TEXTAREA><style></styles><a href=3></style><noscript><a href=4>",
            "4",
        ),
        (
            "<svg><style><a href=1 /></style><![CDATA[><a href=2>]]><title/><a xlink:href=3></svg><style><a href=4>",
            "1 3",
        ),
        ("<div><svg><g></div><script><a href=1></script><svg><desc><style><a href=2></style></desc><a href=3>", "3"),
        (
            "<a href='?a&amp;b&copy=1&copy;&#x41;&notit;'><iframe src=2><a href=3></iframe><plaintext><a href=4>",
            "?a&b&copy=1©A&notit; 2",
        ),
    ] {
        assert_eq!(scanned(&utf8(html), false).join(" "), expected, "{html}");
        assert_agrees(&utf8(html), html);
    }
}

/// The differences that `docs/architecture.md` lists.
#[test]
fn where_the_scanner_differs_on_purpose() {
    for html in [
        "<frameset><a href=1>",
        "<p>x<frame src=1>",
        "<svg></div><style><a href=1>",
        "<math><annotation-xml encoding=text/html><style><a href=1>",
    ] {
        let source = utf8(html);
        let ours = comparable(scanned(&source, false));
        let reference = comparable(reference_links(&source).unwrap());
        assert_ne!(ours, reference, "{html}");
    }
}

fn soup(rng: &mut fastrand::Rng, out: &mut String) {
    const PIECES: &str = "<|>|</|/|/>|=|\"|'| |\n|\r|\0|-|&not|&#x0d;|<pre>|<plaintext |--|<!--|-->|--!>|<!|<?|<![CDATA[|]]>|<!DOCTYPE html>|&|&amp|&lt;|&#0;|&#x80|é|x|\
        <a|<A |</a>| href| HREF=|<p>|<b title=|<i x=\"|<span class=\"y\">|<a class=\"| href=\"|=\"| \"|<u y = '|</span>|<area |<script>|<SCRIPT |</script>|</script|<style>|\
        </style>|<title>|</title>|<textarea>|</textarea >|<xmp>|</xmp>|<noscript>|</noscript>|<noframes>|</noframes>|<table>|<td>|</table>|\
        some text that is long enough to reach into the next block";
    let pieces: Vec<&str> = PIECES.split('|').collect();
    for _ in 0..rng.usize(..80) {
        match rng.u8(..6) {
            0 => *out += &format!("<a href={0}{1}{0}>", pick(rng, &["", "'", "\""]), out.len()),
            _ => *out += pick(rng, &pieces),
        }
    }
}

fn nested(rng: &mut fastrand::Rng, depth: usize, out: &mut String) {
    const NAMES: &[&str] = &["svg", "svg", "math", "g", "foreignObject", "desc", "mi", "annotation-xml"];
    for _ in 0..rng.usize(1..4) {
        let link = format!("<a href={}></a>", out.len());
        match rng.u8(..if depth == 0 { 3 } else { 7 }) {
            0 => *out += &link,
            1 => *out += &format!("<{0}>{link}</{0}>", pick(rng, &["title", "style", "script", "textarea"])),
            2 => *out += &pick(rng, &["<![CDATA[>@]]>", "<svg/>", "<path/>@</path>"]).replace('@', &link),
            _ => {
                let tag = pick(rng, NAMES);
                *out += &format!("<{tag}>");
                nested(rng, depth - 1, out);
                *out += &format!("</{}>", tag.split(' ').next().unwrap());
            }
        }
    }
}

#[test]
fn generated_markup_gives_the_links_that_scraper_finds() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut links = 0;
    for round in 0..20_000 {
        let mut html = String::new();
        if round % 4 == 0 {
            nested(&mut rng, 4, &mut html)
        } else {
            soup(&mut rng, &mut html)
        }
        links += assert_agrees(&utf8(&html), &format!("{html:?}"));
    }
    assert!(links > 20_000, "{links}");
}

#[test]
fn base_title_canonical_refresh_and_robots() {
    let source = utf8(
        "<svg><title>icon</title></svg><title> A &amp;\n b </title><title>second</title><base target=x><base href=/1><base href=/2>\
         <link rel='Canonical x' href=/c><meta http-equiv=REFRESH content='0; URL = \"/r\" x'>\
         <meta name=otherbot content=nofollow><meta name=BOT content='max-image-preview:none, NOINDEX'>",
    );
    let markup = Markup::scan(&source, Wanted { token: "bot", ..Wanted::default() });
    let found =
        [markup.title.as_deref(), markup.base.as_deref(), markup.canonical.as_deref(), markup.refresh.as_deref()];
    assert_eq!(found, ["A & b", "/1", "/c", "/r"].map(Some));
    assert_eq!(markup.robots, RobotsDirectives { nofollow: false, noindex: true });
}

#[test]
fn refresh_values_and_robots_headers() {
    assert_eq!(
        ["5", "x;url=/a", "1,/a?b=c", "0.5;url=/a"].map(refresh_target),
        [None, None, Some("/a?b=c"), Some("/a")]
    );
    for (header, nofollow) in [
        ("none", true),
        ("otherbot: noindex, nofollow", false),
        ("otherbot: noindex, Bot: nofollow", true),
        ("unavailable_after: Fri, 25 Jun 2010 15:00:00 PST, nofollow", true),
    ] {
        let mut directives = RobotsDirectives::default();
        directives.add(header, "bot");
        assert_eq!(directives.nofollow, nofollow, "{header}");
    }
}

#[test]
fn assets_are_found_only_when_wanted() {
    let source = utf8(
        "<img src=1 srcset='2,3 2x,4, 5 1w'><script src=6></script><link rel=stylesheet href=7><link rel=prev href=8><img src=''>",
    );
    assert_eq!(scanned(&source, true), ["1", "2,3", "4", "5", "6", "7"]);
    assert_eq!(scanned(&source, false), [""; 0]);
}

#[test]
fn xhtml_has_empty_elements_and_its_own_declaration() {
    let page =
        b"<?xml version='1.0' encoding='koi8-r'?><script src='s'/><title/><![CDATA[><a href='1'>]]><a href='\xc1'/>";
    assert_eq!(scanned(&Source::new(page, "", true), false), ["а"]);
}

#[test]
fn the_bom_beats_the_header_which_beats_the_meta_which_beats_the_guess() {
    let utf16: Vec<u8> = "\u{feff}<a href=é>".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let late = [" ".repeat(2000).as_bytes(), b"<meta charset=koi8-r><a href=\xc1>"].concat();
    for (body, header, expected) in [
        (&utf16[..], "text/html; charset=koi8-r", "é"),
        (b"<meta charset=utf-8><a href=\xc1>", "text/html;Charset=\"koi8-r\"", "а"),
        (&late, "text/html; charset=nonsense", "а"),
        (b"<a href=\xc3\xa9>", "", "é"),
        (b"<a href=\xe9>", "", "é"),
    ] {
        assert_eq!(scanned(&Source::new(body, header, false), false), [expected]);
    }
}

fn selectors(link_selector: &str, extract: &[&str]) -> Result<Selectors, crate::Error> {
    let extract = extract.iter().map(|spec| spec.to_string()).collect();
    Selectors::new(&Settings { link_selector: Some(link_selector.into()), extract, ..Settings::default() }, &["url"])
        .map(Option::unwrap)
}

/// The links and the fields that `selectors` find in `html`, unless it is too complex.
fn selected(selectors: &Selectors, html: &str) -> Option<(Vec<(String, LinkKind)>, serde_json::Value)> {
    let resolver = crate::normalize::Resolver::new("http://site.test/shop/".parse().unwrap(), encoding_rs::UTF_8);
    let tree = Tree::parse(html, false);
    let selected = selectors.apply(&tree, html.len(), &resolver, false).ok()?;
    Some((selected.links.unwrap(), selected.fields.into()))
}

#[test]
fn selectors_choose_links_and_fields() {
    let page =
        "<html lang=en><a href=1></a><div><div><a href=2>x\n <b>y</b></a></div></div><a class=n href='/m@n'></a>";
    let fields = ["text=div", "to=a[href='/m@n']@href", "all[]=a@href", "none=h1", "lang=html@lang"];
    let selectors = selectors("div, .n", &fields).unwrap();
    let (links, fields) = selected(&selectors, page).unwrap();
    assert_eq!(links, ["2", "/m@n"].map(|href| (href.to_owned(), LinkKind::Page)));
    let all = ["http://site.test/shop/1", "http://site.test/shop/2", "http://site.test/m@n"];
    assert_eq!(fields, serde_json::json!({"text": "x y", "to": all[2], "all": all, "none": null, "lang": "en"}));
    assert_eq!(selectors.unmatched().len(), 1);
    assert!(selected(&selectors, &"<div>".repeat(1_000_000)).is_none());
}

#[test]
fn text_is_as_a_browser_shows_it_and_a_matched_script_gives_its_own() {
    let page = "<title>T</title><h1>Hat 1</h1><p>1.<b>99</b><span hidden>no</span><i style='x:y; DISPLAY: none'>no</i></p>\
         <table><tr><td>true<td>yes</table>a<br>b<style>no{}</style><template>no</template><ul><li>c<li>d</ul>\
         <script type=ld> {\"a\":  1}</script>e<video>no</video><span style=display:block>f</span>";
    let (_, fields) = selected(&selectors("a", &["all=html", "data=script"]).unwrap(), page).unwrap();
    assert_eq!([&fields["all"], &fields["data"]], ["Hat 1 1.99 true yes a b c d e f", "{\"a\":  1}"]);
}

#[test]
fn every_way_to_name_an_asset() {
    let source = utf8(
        "<style>p { background: url(1) }</style><div style='background: url(&quot;2&quot;)' data-src=3></div>\
         <img src='data:,' DATA-SRCSET='4 2x'><link rel=preload href=5 imagesrcset='6 1x'><link rel=prefetch href=no>\
         <video poster=7 src=8><source src=9><track src=10></video><audio src=11></audio><object data=12></object>\
         <embed src=13><svg><image xlink:href=14 /><use href=#no /><style><![CDATA[a>b { fill: url(15) }]]></style></svg>",
    );
    let found: Vec<_> = scanned(&source, true).into_iter().filter(|url| url != "data:,").collect();
    assert_eq!(found, (1..=15).map(|number| number.to_string()).collect::<Vec<_>>());
}

#[test]
fn bad_selectors_are_refused() {
    for (links, field) in [("a[", "x=a"), ("a", "x"), ("a", "=a"), ("a", "x=@href"), ("a", "url=a")] {
        assert!(selectors(links, &[field]).is_err(), "{links} {field}");
    }
    assert!(selectors("a", &["x[]=li", "x.page=a"]).is_err());
    let (_, fields) = selected(&selectors("a", &["x[]=li", "x.id=@id"]).unwrap(), "<li id=7><b id=8>").unwrap();
    assert_eq!(fields, serde_json::json!({"x": [{"id": "7"}]}));
}

#[test]
#[ignore = "needs ../shared"]
fn shared_real_pages_give_the_links_and_the_trees_that_scraper_does() {
    let pages = shared_archive("html/pages.tar.gz");
    assert_eq!(pages.len(), 32);
    assert!(pages.iter().map(|(name, page)| assert_agrees(&Source::new(page, "", false), name)).sum::<usize>() > 3000);
    let texts = Vec::from_iter(pages.iter().map(|(_, page)| String::from_utf8_lossy(page)));
    texts.iter().for_each(|text| assert_same_matches(text));
    assert!(texts.iter().filter(|text| assert_same_tree(text)).count() > texts.len() / 2);
}

#[test]
#[ignore = "needs ../shared and the rust-docs component"]
fn shared_rust_docs_give_the_links_and_the_trees_that_scraper_does() {
    let sysroot = std::process::Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    let root = Path::new(std::str::from_utf8(&sysroot).unwrap().trim()).join("share/doc/rust/html");
    let list = flate2::read::GzDecoder::new(std::fs::File::open(shared("rust-docs/reachable-1.95.0.txt.gz")).unwrap());
    let mut pages = 0;
    for path in std::io::read_to_string(list).unwrap().lines().filter(|path| path.ends_with(".html")).step_by(10) {
        // Some links in the docs are dead.
        if let Ok(page) = std::fs::read(root.join(&path[1..])) {
            assert_agrees(&Source::new(&page, "", false), path);
            if pages % 10 == 0 {
                assert_same_matches(&String::from_utf8_lossy(&page));
            }
            pages += 1;
        }
    }
    assert!(pages > 3100, "{pages}");
}

#[test]
#[ignore = "needs ../shared"]
fn shared_html5lib_encodings() {
    let pattern = regex::bytes::Regex::new(r"(?s-u)#data\n(.*?)\n#encoding\n(\S+)").unwrap();
    let mut cases = 0;
    for file in ["tests1.dat", "tests2.dat", "test-yahoo-jp.dat"] {
        let data = std::fs::read(shared("html5lib-encoding").join(file)).unwrap();
        for case in pattern.captures_iter(&data) {
            let expected = encoding_rs::Encoding::for_label(&case[2]).unwrap();
            assert_eq!(Source::new(&case[1], "", false).encoding, expected, "{}", String::from_utf8_lossy(&case[1]));
            cases += 1;
        }
    }
    assert_eq!(cases, 82);
}
