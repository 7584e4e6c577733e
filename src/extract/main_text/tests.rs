//! What is taken for content, and the Markdown that it becomes.

use encoding_rs::UTF_8;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::*;
use crate::extract::Tree;
use crate::extract::text::rendered;
use crate::testing::pick;

const PROSE: &str = "<p>The kettle is made of steel, holds two litres, and switches itself off when the water boils, which it soon does.</p>";
const IS_ARTICLE: &str = "<meta property=og:type content=article>";

fn convert(html: &str, has_links: bool, is_whole: bool) -> MainText {
    let tree = Tree::parse(html, false);
    let resolver = Resolver::new("http://a.test/shop/".parse().unwrap(), UTF_8);
    let chosen = Vec::from_iter(is_whole.then(|| tree.root()));
    main_text(tree.root(), &chosen, has_links.then_some(&resolver))
}

fn markdown(html: &str) -> String {
    convert(html, true, false).markdown.unwrap_or_default()
}

#[test]
fn each_element_has_its_markdown() {
    for (html, expected) in [
        ("<h2><a href=#use>Use</a><a href=#use>¶</a></h2>", "## Use"),
        (
            "See <a href='../a b#c'>this</a>!<a href=x>y</a>",
            "See [this](http://a.test/a%20b#c)\\![y](http://a.test/shop/x)",
        ),
        (
            "<img src=data:,x data-src=a.png alt='A [lid]'><img src=b.gif width=1>",
            "![A \\[lid\\]](http://a.test/shop/a.png)",
        ),
        ("<a href=/x><h3>Cup</h3>7.00</a>", "### [Cup](http://a.test/x)\n\n[7.00](http://a.test/x)"),
        (
            "10<sup>6</sup> <s>$5</s> <b>bold <i> both </i></b>a_b AT&amp;T &amp;lt;",
            "10<sup>6</sup> <del>$5</del> <strong>bold *both*</strong> a_b AT&T \\&lt;",
        ),
        ("这是<b>「重点」</b>内容", "这是<strong>「重点」</strong>内容"),
        ("<ol start=3><li>a<ul><li>b<li>c</ul><li><p>d<p>e</ol>", "3. a\n   - b\n   - c\n4. d\n\n   e"),
        ("<blockquote>a<br>1. b<p># c</blockquote>", "> a  \n> 1\\. b\n>\n> \\# c"),
        ("<dl><dt>Size<dd>Large</dl>", "**Size**\n\nLarge"),
        (
            "<pre><code class=language-sh><div><span class=ln>1</span>cd a</div><div> ```</div></code><button>Copy</button></pre>",
            "````sh\ncd a\n ```\n````",
        ),
        (
            "<div class=highlight-c><table><tr><td class=linenos><pre>1\n2</pre><td><pre>a\nb\n</pre></table></div>",
            "```c\na\nb\n```",
        ),
        (
            "<table><tr><th>A<th>B<th>C<tr><td rowspan=2>x<td>1|2<td>3<tr><td colspan=2>y<br>z</table>",
            "| A | B | C |\n| - | - | - |\n| x | 1\\|2 | 3 |\n| x | y<br>z |  |",
        ),
        ("<table><tr><td>a<td>b<tr><td>c<td>d</table>", "| | |\n| - | - |\n| a | b |\n| c | d |"),
        ("<pre><span style=user-select:none>1</span>a := 1</pre>", "```\na := 1\n```"),
        ("<label>Linux</label><label>Mac</label><blockquote><cite>Ann:</cite>Hi", "Linux Mac\n\n> Ann: Hi"),
        ("<math alttext='x^2'><mi>x</mi></math>", "`x^2`"),
    ] {
        assert_eq!(markdown(html), expected);
    }
    assert_eq!(
        convert("<p>See <a href=../a>this</a>.<img src=a.png alt=picture>", false, false).markdown.unwrap(),
        "See this."
    );
}

#[test]
fn content_is_kept_and_clutter_is_not() {
    let article = PROSE.repeat(12);
    for html in [
        "<nav>No</nav><h1>Yes</h1><p>Order it.</p><footer>No</footer>".to_owned(),
        format!("<div id=cookieNotice>{}No</div><main><h1>Yes</h1></main>", PROSE.repeat(9)),
        format!("<div class='page has-sidebar'><p>Yes{article}</div><div class=sidebar>No</div>"),
        format!("<main>{article}<div class=comments>Yes</div><div class=share-bar>No</div></main>"),
        format!("{IS_ARTICLE}<main><div class=text>{article}Yes</div><div class=comments>No</div><div>No</div></main>"),
        format!("{IS_ARTICLE}<h1>Thread</h1><ol class=comments><li class=comments-tree>Yes{article}</ol>"),
        format!("{IS_ARTICLE}<main><section>{article}</section><section>{PROSE}Yes</section></main>"),
        format!("<main>{article}<button aria-controls=a>Open</button><p id=a hidden>Yes<p hidden>No</main>"),
        format!("<main>{article}<form><p>Yes, 7.00<button>No</button></form><form><label>No</label></form></main>"),
        format!(
            "<main>{article}<aside class=note>Yes</aside><aside>No</aside><div class=menu><code>Yes</code></div></main>"
        ),
        format!("<main>{article}<button class=accordion>Yes?</button><div hidden>Yes</div><div hidden>No</div>"),
        format!("<main>{article}<button disabled>Yes</button><button>No</button>"),
        "<main><!--$?--><template id=B:0></template>No<!--/$--></main><div hidden id=S:0><h1>Yes</h1></div>".to_owned(),
        "<body><noscript>No, turn on JavaScript</noscript><noscript><h1>Yes</h1></noscript>".to_owned(),
    ] {
        let text = markdown(&html);
        assert_eq!((text.matches("Yes").count(), text.contains("No")), (html.matches("Yes").count(), false), "{html}");
    }
    for html in ["", " ", "<title>App</title><div id=app></div><script>run()</script>"] {
        assert_eq!(convert(html, true, false).markdown, None, "{html}");
    }
}

/// The text that a CommonMark parser finds, without its white space. Our own tags give none.
fn read_back(markdown: &str) -> String {
    let mut text = String::new();
    let mut is_in_image = false;
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
        match event {
            Event::Text(words) | Event::Code(words) if !is_in_image => text.push_str(&words),
            Event::Start(Tag::Image { .. }) => is_in_image = true,
            Event::End(TagEnd::Image) => is_in_image = false,
            _ => {}
        }
    }
    text.replace(char::is_whitespace, "")
}

#[test]
fn a_commonmark_parser_gives_the_same_text_back() {
    let tags = "b i s sup code p li ul ol blockquote h2 pre dt a"
        .split(' ')
        .flat_map(|name| [format!("<{name}>"), format!("</{name}>")]);
    let others = r"<br> <a/href=/x(*)> <img/src=_ alt=*> <table><tr><th> <td> <tr> </table> * _ ` \ [ ] ( ) ! &lt; &gt; &amp; amp; # - + = | ~ : 1. a é 重 「 ！";
    let pieces: Vec<_> = tags.chain(others.split(' ').chain([" ", " ", "a"]).map(String::from)).collect();
    let pieces: Vec<_> = pieces.iter().map(String::as_str).collect();
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..std::env::var("CRAWLER_TEST_SEEDS").map_or(3, |seeds| seeds.parse().unwrap()) * 5000 {
        let html: String = (0..rng.usize(..16)).map(|_| pick(&mut rng, &pieces)).collect();
        let markdown = convert(&html, true, true).markdown.unwrap_or_default();
        let words = rendered(Tree::parse(&html, false).root()).replace(char::is_whitespace, "");
        assert_eq!(read_back(&markdown), words, "{html}\n{markdown}");
    }
}

#[test]
fn deep_nesting_costs_no_stack_and_a_text_that_outgrows_its_page_is_cut() {
    for tag in ["<blockquote>", "<ul><li>", "<table><tr><td>", "<b>", "<ul>"] {
        assert!(markdown(&format!("{}end", tag.repeat(240))).contains("end"), "{tag}");
    }
    let text = convert(&format!("<a href=/{}>{}", "a".repeat(4000), "<p>x".repeat(5000)), true, true);
    assert!(text.is_cut && text.markdown.unwrap().len() <= MAX_BYTES);
}
