//! What the API server accepts as a label, in an object or in a selector.

pub(crate) fn is_label(key: &str, value: &str) -> bool {
    let is_word = |word: &str, limit: usize| {
        let is_edge = |c: char| c.is_ascii_alphanumeric();
        word.len() <= limit
            && word.starts_with(is_edge)
            && word.ends_with(is_edge)
            && word.chars().all(|c| is_edge(c) || "-_.".contains(c))
    };
    let is_domain = |domain: &str| {
        !domain.contains(|c: char| c == '_' || c.is_ascii_uppercase())
            && domain.len() <= 253
            && domain.split('.').all(|part| is_word(part, 253))
    };
    let is_key = match key.split_once('/') {
        Some((domain, name)) => is_domain(domain) && is_word(name, 63),
        None => is_word(key, 63),
    };
    is_key && (value.is_empty() || is_word(value, 63))
}

/// Whether the text is a valid object name, and so may go into the path of a request.
pub(crate) fn is_object_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.starts_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}
