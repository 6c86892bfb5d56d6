//! Keeps passwords out of text that is shown or stored.

/// URI options whose values are secret, in lower case.
const SECRET_OPTIONS: [&str; 5] = [
    "password=",
    "session_token:",
    "sig=",
    "signature=",
    "token=",
];

/// The endings of the names whose quoted values are secret, in lower case.
const SECRET_NAMES: [&str; 5] = ["password", "secret", "secret_key", "access_key", "token"];

/// Replaces with `***` the passwords and tokens of every URI in `text`, and values such as that of `password '...'`.
///
/// ```
/// let shown = datafusion_mongodb::redact("LOCATION 'mongodb://ann:s3cret@db/shop'");
/// assert_eq!(shown, "LOCATION 'mongodb://ann:***@db/shop'");
/// ```
pub fn redact(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(scheme_end) = rest.find(":/") {
        let start = rest[..scheme_end]
            .trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '+')
            .len();
        let quote = rest[..start]
            .chars()
            .next_back()
            .filter(|c| matches!(c, '\'' | '"'));
        // Between quotes a password may hold spaces.
        let inside = quote
            .and_then(|quote| closing_quote(&rest[start..], quote))
            .unwrap_or(0);
        let end = rest[start + inside..]
            .find(char::is_whitespace)
            .map_or(rest.len(), |space| start + inside + space)
            .max(scheme_end + 2);
        shown.push_str(&rest[..start]);
        shown.push_str(&redact_location(&rest[start..end]));
        rest = &rest[end..];
    }
    hide_named_values(&(shown + rest))
}

/// The same for text that is one URI or path, whatever its password holds.
pub(crate) fn redact_location(text: &str) -> String {
    let start = text.find(":/").map_or(0, |colon| {
        text.len() - text[colon + 1..].trim_start_matches('/').len()
    });
    let (mut shown, uri) = (text[..start].to_owned(), &text[start..]);
    // The last `@` ends the password, even where it should have been percent-encoded.
    let address = match (uri.find(':'), uri.rfind('@')) {
        (Some(colon), Some(at)) if colon < at && !uri[..colon].contains('/') => {
            shown.push_str(&uri[..=colon]);
            shown.push_str("***");
            &uri[at..]
        }
        _ => uri,
    };
    push_without_secret_options(&mut shown, address);
    shown
}

/// Where quoted text ends. A doubled quote is part of it.
fn closing_quote(text: &str, quote: char) -> Option<usize> {
    let mut quotes = text.match_indices(quote).map(|(at, _)| at).peekable();
    loop {
        let at = quotes.next()?;
        if quotes.next_if_eq(&(at + 1)).is_none() {
            return Some(at);
        }
    }
}

fn hide_named_values(text: &str) -> String {
    let (mut shown, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once('\'') {
        shown.push_str(before);
        let name = shown
            .trim_end_matches([' ', '='])
            .trim_end_matches('\'')
            .as_bytes();
        let named = before.ends_with([' ', '='])
            && SECRET_NAMES.iter().any(|ending| {
                name[name.len().saturating_sub(ending.len())..]
                    .eq_ignore_ascii_case(ending.as_bytes())
            });
        let end = closing_quote(after, '\'').filter(|_| named);
        shown.push_str(if end.is_some() { "'***'" } else { "'" });
        rest = &after[end.map_or(0, |end| end + 1)..];
    }
    shown + rest
}

fn push_without_secret_options(shown: &mut String, address: &str) {
    for option in address.split_inclusive(['?', '&', ',']) {
        let lower = option.to_ascii_lowercase();
        match SECRET_OPTIONS
            .iter()
            .find_map(|name| Some(lower.find(name)? + name.len()))
        {
            Some(value) => {
                shown.push_str(&option[..value]);
                shown.push_str("***");
                shown.push_str(
                    &option[option
                        .trim_end_matches(['&', ',', '\'', '"', ';', ')'])
                        .len()
                        .max(value)..],
                );
            }
            None => shown.push_str(option),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn hides_every_form_of_secret() {
        for (text, shown) in [
            (
                "mongodb://a:p@ss/w:rd@h:1,i:2/db",
                "mongodb://a:***@h:1,i:2/db",
            ),
            (
                "'mongodb://a:two words@h/db' and mongodb+srv://b:x@h",
                "'mongodb://a:***@h/db' and mongodb+srv://b:***@h",
            ),
            (
                "mongodb://h/?tlsCertificateKeyFilePassword=x&tls=true",
                "mongodb://h/?tlsCertificateKeyFilePassword=***&tls=true",
            ),
            (
                "'mongodb://h/?authMechanismProperties=AWS_SESSION_TOKEN:x';",
                "'mongodb://h/?authMechanismProperties=AWS_SESSION_TOKEN:***';",
            ),
            (
                "'mongodb://a:it''s two@h' or mongodb:/a:x@h, then @",
                "'mongodb://a:***@h' or mongodb:/a:***@h, then @",
            ),
            (
                "(Password 'x', 'aws.secret_access_key' 'y''z', name 'n')",
                "(Password '***', 'aws.secret_access_key' '***', name 'n')",
            ),
            (
                "mongodb://h:27017/db and s3://b/a:b@c",
                "mongodb://h:27017/db and s3://b/a:b@c",
            ),
        ] {
            assert_eq!(redact(text), shown);
        }
    }
}
