//! The settings of a job file. Each is taken once, so that those which nobody took can be named.

use crate::error::{Error, Result, choose, refuse, suggestion};
use crate::raw::json::{JsonStyle, write_json, write_text};
use crate::raw::{Kind, Value};
use crate::syntax::{Params, Piece, pieces};

const REMARKS: [&str; 5] = ["description", "comment", "_comment", "label", "$schema"];

/// A value and its place, such as `job.content[0].reader`.
#[derive(Clone)]
pub(super) struct Node<'a> {
    pub place: String,
    pub value: Value<'a>,
    pub params: &'a Params,
}

/// Its keys match in any letter case.
pub(super) struct Object<'a> {
    place: String,
    entries: Vec<(String, Node<'a>)>,
    asked: Vec<&'static str>,
}

impl<'a> Node<'a> {
    pub fn fault(&self, message: impl std::fmt::Display) -> Error {
        Error::invalid(message).at(&self.place)
    }

    pub fn is_object(&self) -> bool {
        self.value.kind == Kind::EmbeddedDocument
    }

    fn is_empty(&self) -> bool {
        match self.value.kind {
            Kind::String | Kind::Array | Kind::EmbeddedDocument => self.value.bytes.len() <= 5,
            _ => self.value.is_null(),
        }
    }

    fn children(&self, place: impl Fn(&str) -> String) -> Result<Vec<(String, Self)>> {
        let (mut elements, mut children) = (self.value.elements()?, Vec::new());
        while let Some((key, value)) = elements.next()? {
            let key = String::from_utf8_lossy(key.bytes).into_owned();
            children.push((
                key.clone(),
                Self {
                    place: place(&key),
                    value,
                    params: self.params,
                },
            ));
        }
        Ok(children)
    }

    /// A list of one object counts as that object.
    pub fn object(&self) -> Result<Object<'a>> {
        match &self.list()?[..] {
            [only] if only.is_object() => {
                let dot = if only.place.is_empty() { "" } else { "." };
                let entries = only.children(|key| format!("{}{dot}{key}", only.place))?;
                Ok(Object {
                    place: only.place.clone(),
                    entries,
                    asked: Vec::new(),
                })
            }
            [_] | [] => Err(self.fault("expected an object in { }")),
            several => Err(self.fault(format!(
                "expected one, found {}; give each a job of its own",
                several.len()
            ))),
        }
    }

    /// Anything but a list counts as a list of one.
    pub fn list(&self) -> Result<Vec<Self>> {
        if self.value.kind != Kind::Array {
            return Ok(vec![self.clone()]);
        }
        Ok(self
            .children(|index| format!("{}[{index}]", self.place))?
            .into_iter()
            .map(|(_, item)| item)
            .collect())
    }

    fn written(&self) -> Result<String> {
        let mut bytes = Vec::new();
        let written = match self.value.kind {
            Kind::EmbeddedDocument | Kind::Array => {
                write_json(self.value, JsonStyle::Relaxed, 0, &mut bytes)
            }
            _ => write_text(self.value, JsonStyle::Plain, &mut bytes),
        };
        written.map_err(|_| self.fault("it is nested too deeply"))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Its text with the parameters still in it.
    ///
    /// `$name` is one too, unless it is a key, as `$date` is in a query. One with no value is an error if `strict`, and
    /// else stays text.
    pub fn template(&self, strict: bool) -> Result<String> {
        let text = self.written()?;
        let mut parts = text.split('$');
        let mut template = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (name, rest) = part.split_at(
                part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                    .unwrap_or(part.len()),
            );
            let is_key = match rest.strip_prefix(['"', '\'']) {
                Some(after_quote) => after_quote.trim_start().starts_with(':'),
                None => {
                    template.trim_end().ends_with(['{', ',']) && rest.trim_start().starts_with(':')
                }
            };
            let is_name = !is_key && name.starts_with(|c: char| c.is_ascii_alphabetic());
            template += &match (self.params.get(name).is_ok(), text.contains("$expr")) {
                (true, true) if is_name => {
                    return Err(self.fault(format!(
                        "${name} could be a field or the parameter; give the parameter another name"
                    )));
                }
                (has_value, false) if is_name && (has_value || strict) => {
                    format!("${{{name}}}{rest}")
                }
                _ => format!("${part}"),
            };
        }
        let is_macro = |text: &str| {
            text.contains("$[") || text.split("${").skip(1).any(|rest| rest.contains('}'))
        };
        if pieces(&template).any(|piece| matches!(piece, Piece::Text(text) if is_macro(text))) {
            return Err(self.fault(
                "macro functions and date arithmetic are not supported; write ${name}, and give --param name=VALUE",
            ));
        }
        Ok(template)
    }

    pub fn path(&self) -> Result<String> {
        self.text().and_then(|_| self.bind(&self.template(true)?))
    }

    /// It is one parameter, or else all text, of which no part may reach a message.
    pub fn password(&self) -> Result<String> {
        let text = self.written()?;
        let is_given = text
            .strip_prefix('$')
            .is_some_and(|name| self.params.get(name).is_ok());
        if is_given || text.starts_with("${") && text.ends_with('}') {
            self.text()
        } else {
            Ok(text)
        }
    }

    pub fn bind(&self, template: &str) -> Result<String> {
        self.params
            .substitute(template, str::to_owned)
            .map_err(|error| error.at(&self.place))
    }

    pub fn text(&self) -> Result<String> {
        if matches!(self.value.kind, Kind::EmbeddedDocument | Kind::Array) {
            return Err(self.fault("expected one value, not a list or an object"));
        }
        self.bind(&self.template(false)?)
    }

    pub fn number<T: std::str::FromStr>(&self) -> Result<T> {
        let text = self.text()?;
        let text = text.trim();
        text.strip_suffix(".0")
            .unwrap_or(text)
            .parse()
            .map_err(|_| self.fault(format!("'{text}' is not a number in range")))
    }

    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Result<T> {
        choose("value", &self.text()?, choices).map_err(|error| error.at(&self.place))
    }

    pub fn flag(&self) -> Result<bool> {
        self.choice(&[("true", true), ("false", false)])
    }
}

impl<'a> Object<'a> {
    pub fn has(&self, name: &str) -> bool {
        self.entries
            .iter()
            .any(|(key, _)| key.eq_ignore_ascii_case(name))
    }

    /// The setting of one of these names. An empty one counts as absent.
    pub fn take(&mut self, names: &[&'static str]) -> Result<Option<Node<'a>>> {
        self.asked.extend(names);
        let named = self.entries.extract_if(.., |(key, _)| {
            names.iter().any(|name| key.eq_ignore_ascii_case(name))
        });
        let mut found: Vec<_> = named
            .map(|(_, node)| node)
            .filter(|node| !node.is_empty())
            .collect();
        found.dedup_by_key(|node| node.value);
        match &found[..] {
            [first, second, ..] => refuse!(
                "{} and {} are the same setting; keep one",
                first.place,
                second.place
            ),
            _ => Ok(found.pop()),
        }
    }

    pub fn require(&mut self, names: &[&'static str]) -> Result<Node<'a>> {
        self.take(names)?.ok_or_else(|| {
            let near = suggestion(names[0], self.entries.iter().map(|(key, _)| key));
            let near = near
                .strip_prefix(". Did you mean ")
                .map(|key| format!(". Is {} a misspelling?", key.trim_end_matches('?')));
            let place = if self.place.is_empty() {
                "the job"
            } else {
                &self.place
            };
            Error::invalid(format!(
                "{place} needs a value for {}{}",
                names[0],
                near.unwrap_or_default()
            ))
        })
    }

    pub fn read<T>(
        &mut self,
        names: &[&'static str],
        read: impl FnOnce(&Node<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.take(names)?.as_ref().map(read).transpose()
    }

    /// An empty object, if there is none.
    pub fn section(&mut self, name: &'static str) -> Result<Self> {
        let empty = Self {
            place: format!("{}.{name}", self.place),
            entries: Vec::new(),
            asked: Vec::new(),
        };
        Ok(self.read(&[name], Node::object)?.unwrap_or(empty))
    }

    /// Takes in the settings of the object `name`, as if they stood here.
    pub fn flatten(&mut self, name: &'static str) -> Result<()> {
        let inner = self.section(name)?;
        self.entries.extend(inner.entries);
        Ok(())
    }

    /// Refuses what is left, except the `harmless` settings, which do not change the data.
    pub fn finish(self, harmless: &[&str]) -> Result<()> {
        let matters = |(key, node): &&(String, Node<'_>)| {
            !node.is_empty()
                && !harmless
                    .iter()
                    .chain(&REMARKS)
                    .any(|name| key.eq_ignore_ascii_case(name))
        };
        let Some((key, node)) = self.entries.iter().find(matters) else {
            return Ok(());
        };
        Err(node.fault(format!(
            "this setting is not supported, and could change the data; remove it, and add its work to the SQL of --print-sql{}",
            suggestion(key, self.asked.iter().chain(harmless))
        )))
    }
}
