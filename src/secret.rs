//! Keeps passwords out of text that is shown or stored.

/// URI options whose values are secret, in lower case.
const SECRET_OPTIONS: [&str; 5] = ["password=", "session_token:", "sig=", "signature=", "token="];

/// Replaces the passwords and tokens of every URI in `text` with `***`.
///
/// ```
/// let shown = datafusion_mongodb::redact("LOCATION 'mongodb://ann:s3cret@db/shop'");
/// assert_eq!(shown, "LOCATION 'mongodb://ann:***@db/shop'");
/// ```
pub fn redact(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(scheme) = rest.find("://") {
        let (before, after) = rest.split_at(scheme + 3);
        shown.push_str(before);
        let (uri, tail) = after.split_at(uri_length(after));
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
        rest = tail;
    }
    shown + rest
}

/// A URI runs to the next space, or past it to an `@` inside the same quotes: a password with a space in it.
fn uri_length(text: &str) -> usize {
    let word = |from: usize| text[from..].find(char::is_whitespace).map_or(text.len(), |end| from + end);
    let next_uri = text.find("://").unwrap_or(text.len());
    let quoted = &text[..text[..next_uri].find(['\'', '"', '\n']).unwrap_or(next_uri)];
    word(quoted.rfind('@').unwrap_or(0))
}

fn push_without_secret_options(shown: &mut String, address: &str) {
    for option in address.split_inclusive(['?', '&', ',']) {
        let lower = option.to_ascii_lowercase();
        match SECRET_OPTIONS.iter().find_map(|name| Some(lower.find(name)? + name.len())) {
            Some(value) => {
                shown.push_str(&option[..value]);
                shown.push_str("***");
                shown.push_str(&option[option.trim_end_matches(['&', ',', '\'', '"', ';', ')']).len().max(value)..]);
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
            ("mongodb://a:p@ss/w:rd@h:1,i:2/db", "mongodb://a:***@h:1,i:2/db"),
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
            ("mongodb://h:27017/db and s3://b/a:b@c", "mongodb://h:27017/db and s3://b/a:b@c"),
        ] {
            assert_eq!(redact(text), shown);
        }
    }
}
