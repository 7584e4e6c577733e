//! The URLs that CSS names: imports, fonts and images.

use cssparser::{ParseError, Parser, Token};
use encoding_rs::{Encoding, UTF_8};

use super::MAX_LINKS;
use super::charset::after_word;

/// The URLs in a style sheet.
#[derive(Default)]
pub(crate) struct CssUrls {
    pub urls: Vec<String>,
    /// The number of URLs beyond [`MAX_LINKS`].
    pub excess: u64,
}

/// The URLs in a style sheet, as they are written. Its encoding is told by its BOM, its header or `@charset`.
pub(crate) fn sheet_urls(sheet: &[u8], content_type: &str) -> CssUrls {
    let encoding = after_word(content_type.as_bytes(), b"charset").or_else(|| declared_encoding(sheet));
    let (text, ..) = encoding.unwrap_or(UTF_8).decode(sheet);
    let mut found = CssUrls::default();
    each_url(
        &text,
        |url| if found.urls.len() < MAX_LINKS { found.urls.push(url.to_owned()) } else { found.excess += 1 },
    );
    found
}

/// The encoding that a sheet's `@charset` names.
fn declared_encoding(sheet: &[u8]) -> Option<&'static Encoding> {
    let label = sheet.strip_prefix(b"@charset \"")?.split(|&byte| byte == b'"').next()?;
    Encoding::for_label(label).map(Encoding::output_encoding)
}

/// Calls `found` with each URL in a sheet, or in the declarations of a `style` attribute.
pub(super) fn each_url(css: &str, mut found: impl FnMut(&str)) {
    collect(&mut Parser::new(css), false, &mut |url| {
        // `url(#id)` names a part of the page itself.
        if !url.trim_ascii().is_empty() && !url.starts_with('#') {
            found(url);
        }
    });
}

/// Finds the URLs in one block. The recursion is bounded, since cssparser skips blocks that are nested too deeply.
fn collect(parser: &mut Parser, strings_are_urls: bool, found: &mut dyn FnMut(&str)) {
    // Whether the previous token was `@import`.
    let mut follows_import = false;
    // Whether an `@namespace` rule is open. Its URL is only a name, and is never loaded.
    let mut in_namespace = false;
    while let Ok(token) = parser.next().cloned() {
        let is_import = follows_import;
        follows_import = false;
        match token {
            Token::AtKeyword(name) => {
                follows_import = name.eq_ignore_ascii_case("import");
                in_namespace = name.eq_ignore_ascii_case("namespace");
            }
            Token::Semicolon => in_namespace = false,
            _ if in_namespace => {}
            Token::UnquotedUrl(url) => found(&url),
            Token::QuotedString(url) if is_import || strings_are_urls => found(&url),
            Token::Function(name) => {
                let takes_urls = ["url", "src", "image-set", "-webkit-image-set"];
                collect_block(parser, takes_urls.iter().any(|known| name.eq_ignore_ascii_case(known)), found);
            }
            Token::CurlyBracketBlock | Token::ParenthesisBlock => collect_block(parser, false, found),
            _ => {}
        }
    }
}

fn collect_block(parser: &mut Parser, strings_are_urls: bool, found: &mut dyn FnMut(&str)) {
    let _ = parser.parse_nested_block(|block| {
        collect(block, strings_are_urls, found);
        Ok::<_, ParseError<()>>(())
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn urls(css: &str) -> Vec<String> {
        sheet_urls(css.as_bytes(), "").urls
    }

    #[test]
    fn urls_beyond_the_limit_are_counted() {
        let found = sheet_urls("url(a)".repeat(MAX_LINKS + 3).as_bytes(), "");
        assert_eq!((found.urls.len(), found.excess), (MAX_LINKS, 3));
    }

    #[test]
    fn urls_are_found_where_a_browser_loads_them() {
        let sheet = r#"@namespace svg url(no); @IMPORT "1" screen; @import url('2');
            /* url(no) */ @font-face { src: local("no"), URL( 3 ) format("no"), url("\34") }
            @media (min-width: 1px) { a { content: "url(no)"; fill: url(#no); background: url(), var(--x, url(5)) } }
            p { background: image-set("6" 1x type("no"), url(7) 2x) } q { cursor: url(8"#;
        assert_eq!(urls(sheet), ["1", "2", "3", "4", "5", "6", "7", "8"]);
        assert_eq!(sheet_urls(b"@charset \"latin1\"; a { b: url(\xe9) }", "text/css").urls, ["é"]);
    }

    #[test]
    fn deep_nesting_costs_no_stack() {
        assert_eq!(urls(&format!("{}{} a {{ b: url(1) }}", "(".repeat(500_000), ")".repeat(500_000))), ["1"]);
    }
}
