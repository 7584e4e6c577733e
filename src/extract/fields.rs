//! The user's own fields: `--extract`.

use serde_json::{Map, Value};

use super::css_selector::Css;
use super::text;
use super::tree::Element;
use crate::Error;
use crate::normalize::Resolver;

/// The attributes that hold one URL.
const URL_ATTRIBUTES: &[&str] = &["href", "src", "action", "cite", "poster", "data-href", "data-src", "data-url"];

/// `export items` adds these to an item's own.
const TAKEN_COLUMNS: &[&str] = &["page", "listing"];

/// One `--extract` setting.
pub(super) struct Field {
    pub name: String,
    css: Css,
    attribute: Option<String>,
    /// Whether the value is a list of every match (`NAME[]=CSS`), and not the first match.
    lists_all: bool,
    /// If it has any, it is a *listing*: each match is an item with these fields (`NAME.COLUMN=CSS`).
    columns: Vec<Field>,
}

/// What reading the fields of one page needs.
pub(super) struct FieldReading<'a> {
    pub resolver: &'a Resolver,
    /// How much more the present list may take. Only matches that lie in each other can use it up.
    pub bytes_left: usize,
    pub is_cut: bool,
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "-_:".contains(letter))
}

/// The fields that `specs` ask for. None may have a name among `taken`.
pub(super) fn parse_fields(specs: &[String], taken: &[&str]) -> Result<Vec<Field>, Error> {
    let refuse = |problem: String| Err(Error::setting("extract", problem));
    let (columns, others): (Vec<_>, Vec<_>) = specs
        .iter()
        .map(|spec| Field::parse(spec))
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .partition(|(listing, _)| listing.is_some());
    let mut fields: Vec<Field> = Vec::new();
    for (listing, field) in others.into_iter().chain(columns) {
        let (siblings, taken) = match listing {
            None => (&mut fields, taken),
            Some(name) => {
                match fields.iter_mut().find(|it| it.name == name && it.lists_all && it.attribute.is_none()) {
                    Some(listing) => (&mut listing.columns, TAKEN_COLUMNS),
                    None => {
                        return refuse(format!(
                            "`{name}.{}` needs its items; add `{name}[]=CSS` with a selector for them",
                            field.name
                        ));
                    }
                }
            }
        };
        if taken.contains(&field.name.as_str()) || siblings.iter().any(|other| other.name == field.name) {
            return refuse(format!("records already have a field `{}`; choose another name", field.name));
        }
        siblings.push(field);
    }
    Ok(fields)
}

impl Field {
    /// Also gives the name of its listing, if it is a column.
    fn parse(spec: &str) -> Result<(Option<&str>, Self), Error> {
        let forms = "NAME=CSS, NAME=CSS@attribute, NAME[]=CSS or NAME.COLUMN=CSS";
        let malformed = || Error::setting("extract", format!("`{spec}` is not {forms}"));
        let (name, mut css) = spec.split_once('=').ok_or_else(malformed)?;
        let name = name.trim();
        let lists_all = name.ends_with("[]");
        let name = name.strip_suffix("[]").unwrap_or(name);
        let (listing, name) = name.split_once('.').map_or((None, name), |(listing, column)| (Some(listing), column));
        if !is_name(name) || !listing.is_none_or(is_name) {
            return Err(malformed());
        }
        let mut attribute = None;
        if let Some((before, after)) = css.trim().rsplit_once('@')
            && is_name(after)
        {
            // A column without a selector is about the item itself.
            css = if listing.is_some() && before.is_empty() { ":scope" } else { before };
            attribute = Some(after.to_ascii_lowercase());
        }
        let css = Css::new("extract", spec, css)?;
        Ok((listing, Self { name: name.to_owned(), css, attribute, lists_all, columns: Vec::new() }))
    }

    /// Its selector, and those of its columns once it has had an item.
    pub fn selectors(&self) -> impl Iterator<Item = &Css> {
        std::iter::once(&self.css)
            .chain(self.columns.iter().filter(|_| self.css.has_matched()).map(|column| &column.css))
    }

    pub fn value_in(&self, scope: Element, reading: &mut FieldReading) -> Value {
        let mut list = Vec::new();
        for element in self.css.selector.matches_in(scope) {
            let Some(value) = self.value_of(element, reading) else { continue };
            self.css.note_match();
            // In JSON, each text also has two quotes and a comma.
            reading.bytes_left =
                reading.bytes_left.saturating_sub(value.as_str().map_or(0, str::len) + self.name.len() + 3);
            if !self.lists_all {
                return value;
            } else if reading.bytes_left == 0 {
                reading.is_cut = true;
                break;
            }
            list.push(value);
        }
        if self.lists_all { Value::Array(list) } else { Value::Null }
    }

    /// The columns of a matching element, or else its chosen attribute, or else its text.
    fn value_of(&self, element: Element, reading: &mut FieldReading) -> Option<Value> {
        if !self.columns.is_empty() {
            let cells = self.columns.iter().map(|column| (column.name.clone(), column.value_in(element, reading)));
            return Some(Map::from_iter(cells).into());
        }
        let Some(wanted) = &self.attribute else { return Some(text::rendered(element).into()) };
        let value_of = |wanted: &str| element.attribute_in_any_namespace(wanted);
        let value = value_of(wanted)?;
        let names_url = |property: &str| property.ends_with("url") || property.ends_with("image");
        let is_url = URL_ATTRIBUTES.contains(&wanted.as_str())
            || (wanted == "content"
                && ["property", "name", "itemprop"].into_iter().filter_map(value_of).any(names_url));
        let whole_url = (is_url && !value.trim().is_empty()).then(|| reading.resolver.join(value).ok()).flatten();
        Some(whole_url.map_or_else(|| value.to_owned(), String::from).into())
    }
}
