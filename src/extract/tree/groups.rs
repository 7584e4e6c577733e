//! HTML's elements, in groups that tree construction treats alike (HTML Standard, 13.2.4.2 and 13.2.6.4).

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Group {
    Html,
    Head,
    Body,
    /// `base`, `link` and `meta`.
    Metadata,
    Title,
    Style,
    Script,
    Noscript,
    Template,
    /// It ends a paragraph.
    Block,
    /// A block that a new list item can end, to end the item around it.
    Div,
    /// A block that the end tag of an inline element can end.
    Dialog,
    Paragraph,
    Heading,
    Pre,
    Form,
    List,
    Item,
    /// `dd` and `dt`.
    Definition,
    Button,
    Link,
    /// A browser opens it again if it is closed without its end tag, as it does a link.
    Formatting,
    Object,
    Table,
    Caption,
    Columns,
    Column,
    Rows,
    Row,
    Cell,
    Void,
    Rule,
    Input,
    Textarea,
    Iframe,
    Select,
    Option,
    Options,
    RubyText,
    /// `svg`, and the elements of SVG within it.
    Svg,
    Math,
    /// An element of SVG or MathML that holds HTML.
    Island,
    /// It has rules of its own, and few pages have it.
    Rare,
    Inline,
}

impl Group {
    #[rustfmt::skip]
    pub fn of(name: &str) -> Self {
        match name.as_bytes() {
            b"html" => Self::Html,
            b"head" => Self::Head,
            b"body" => Self::Body,
            b"base" | b"link" | b"meta" => Self::Metadata,
            b"title" => Self::Title,
            b"style" | b"noframes" => Self::Style,
            b"script" => Self::Script,
            b"noscript" => Self::Noscript,
            b"template" => Self::Template,
            b"article" | b"aside" | b"blockquote" | b"center" | b"details" | b"dir" | b"dl" | b"fieldset"
                | b"figcaption" | b"figure" | b"footer" | b"header" | b"hgroup" | b"main" | b"menu" | b"nav"
                | b"section" | b"summary" => Self::Block,
            b"address" | b"div" => Self::Div,
            b"dialog" | b"search" => Self::Dialog,
            b"p" => Self::Paragraph,
            b"h1" | b"h2" | b"h3" | b"h4" | b"h5" | b"h6" => Self::Heading,
            b"pre" => Self::Pre,
            b"form" => Self::Form,
            b"ol" | b"ul" => Self::List,
            b"li" => Self::Item,
            b"dd" | b"dt" => Self::Definition,
            b"button" => Self::Button,
            b"a" => Self::Link,
            b"b" | b"big" | b"code" | b"em" | b"font" | b"i" | b"s" | b"small" | b"strike" | b"strong" | b"tt"
                | b"u" => Self::Formatting,
            b"object" => Self::Object,
            b"table" => Self::Table,
            b"caption" => Self::Caption,
            b"colgroup" => Self::Columns,
            b"col" => Self::Column,
            b"tbody" | b"tfoot" | b"thead" => Self::Rows,
            b"tr" => Self::Row,
            b"td" | b"th" => Self::Cell,
            b"area" | b"br" | b"embed" | b"img" | b"param" | b"source" | b"track" | b"wbr" => Self::Void,
            b"hr" => Self::Rule,
            b"input" => Self::Input,
            b"textarea" => Self::Textarea,
            b"iframe" => Self::Iframe,
            b"select" => Self::Select,
            b"option" => Self::Option,
            b"optgroup" => Self::Options,
            b"rp" | b"rt" => Self::RubyText,
            b"svg" => Self::Svg,
            b"math" => Self::Math,
            b"applet" | b"basefont" | b"bgsound" | b"frame" | b"frameset" | b"image" | b"isindex" | b"keygen"
                | b"listing" | b"malignmark" | b"marquee" | b"mglyph" | b"nobr" | b"noembed" | b"plaintext" | b"rb"
                | b"rtc" | b"xmp" => Self::Rare,
            _ => Self::Inline,
        }
    }

    pub fn is_foreign(self) -> bool {
        matches!(self, Self::Svg | Self::Math | Self::Island)
    }

    pub fn is_formatting(self) -> bool {
        matches!(self, Self::Link | Self::Formatting)
    }

    pub fn belongs_in_head(self) -> bool {
        matches!(self, Self::Metadata | Self::Title | Self::Style | Self::Script | Self::Noscript | Self::Template)
    }

    pub fn is_table_part(self) -> bool {
        matches!(self, Self::Caption | Self::Columns | Self::Column | Self::Rows | Self::Row | Self::Cell)
    }

    /// Whether a browser takes text and most elements out of it, and puts them before its table.
    pub fn holds_only_table_parts(self) -> bool {
        matches!(self, Self::Table | Self::Columns | Self::Rows | Self::Row)
    }

    /// Whether the end tag of an inline element cannot end it.
    pub fn is_special(self) -> bool {
        let is_inline = matches!(self, Self::Inline | Self::Dialog | Self::Option | Self::Options | Self::RubyText);
        !(is_inline || self.is_formatting() || self.is_foreign())
    }

    /// Whether the end tag of a block cannot end it.
    pub fn limits_scope(self) -> bool {
        use Group::*;
        matches!(self, Html | Template | Object | Table | Caption | Cell | Select | Island)
    }

    pub fn may_lack_end_tag(self) -> bool {
        use Group::*;
        matches!(self, Paragraph | Item | Definition | Option | Options | RubyText)
    }
}
