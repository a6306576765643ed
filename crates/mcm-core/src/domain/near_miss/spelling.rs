//! Guesses which of the keys that people write was meant by an unknown one.
//!
//! Every reconcile asks about every key of its object. So a key that does not resemble ours at a
//! glance is dismissed before anything is allocated or an edit distance is computed.

use mcm_api::keys::label::CLUSTER_API_DRAIN;
use mcm_api::keys::{self, KeyForm, KeyInfo, KeyWriter};
use strsim::osa_distance;

const DOMAINS: [&str; 3] = ["machine.sapcloud.io", "node.machine.sapcloud.io", "sapcloud.io"];
/// A single slip in `sapcloud.io` leaves one of these intact.
const DOMAIN_FRAGMENTS: [&str; 2] = ["sapc", "oud.io"];
/// That of Gardener's labels, one of which is on each of its Nodes.
const FOREIGN_DOMAIN: &str = "garden.sapcloud.io";
/// How our labels without a prefix begin.
const UNPREFIXED_START: &str = "forc";
/// A shorter part of a name, such as `max`, could mean anything.
const SHORTEST_PART: usize = 6;

pub(super) fn meant_by(key: &str, form: KeyForm) -> Option<&'static KeyInfo> {
    if resembles_ours(key) {
        let distances = candidates().filter_map(|it| Some((distance(key, it)?, it)));
        return distances
            .min_by_key(|(distance, it)| (*distance, it.form != form))
            .map(|(_, info)| info);
    }
    if resembles_cluster_api_drain(key) {
        return candidates().find(|it| it.key == CLUSTER_API_DRAIN);
    }
    // Anyone may use a bare word, so it counts only if the prefix is all that it lacks.
    let is_bare = !key.contains('/');
    let mut candidates = is_bare.then(candidates)?.filter(|it| it.form == form && !it.is_prefix());
    candidates.find(|it| letters(split(it.key).1).eq(letters(key)))
}

pub(super) fn resembles_ours(key: &str) -> bool {
    let domain = key.split_once('/').map_or(key, |(domain, _)| domain);
    let has = |part: &str| {
        domain.as_bytes().windows(part.len()).any(|it| it.eq_ignore_ascii_case(part.as_bytes()))
    };
    let start = key.get(..UNPREFIXED_START.len()).filter(|_| domain.len() == key.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(UNPREFIXED_START))
        || (DOMAIN_FRAGMENTS.into_iter().any(has) && !domain.ends_with(FOREIGN_DOMAIN))
}

fn resembles_cluster_api_drain(key: &str) -> bool {
    key.starts_with("cluster.")
        && key.len().abs_diff(CLUSTER_API_DRAIN.len()) <= 2
        && osa_distance(&plain(key), &plain(CLUSTER_API_DRAIN)) <= 2
}

fn candidates() -> impl Iterator<Item = &'static KeyInfo> {
    keys::all().filter(|info| info.writer == KeyWriter::Person)
}

/// How many slips lead from the known key to this one, unless they are too many to be slips.
fn distance(key: &str, known: &KeyInfo) -> Option<usize> {
    if known.is_prefix() {
        // A hook is known by its first word, such as `pre-drain`.
        let first_word = |key: &str| plain(key.split(['.', '/']).next().unwrap_or_default());
        let hook = first_word(known.key);
        let is_near = plain(key).contains(&hook) || osa_distance(&first_word(key), &hook) <= 2;
        return is_near.then_some(0);
    }
    if letters(key).eq(letters(known.key)) {
        return Some(0);
    }
    let ((domain, name), (known_domain, known_name)) = (split(key), split(known.key));
    let (name, known_name) = (plain(name), plain(known_name));
    let fits_domain =
        if domain.is_empty() { known_domain.is_empty() } else { is_near_ours(domain) };
    if !fits_domain {
        return None;
    }
    let slips = osa_distance(&name, &known_name);
    let is_part = !domain.is_empty()
        && name.len() >= SHORTEST_PART
        && (known_name.starts_with(&name) || known_name.ends_with(&name));
    (is_part || slips <= (known_name.len() / 4).clamp(1, 3)).then_some(slips)
}

fn is_near_ours(domain: &str) -> bool {
    let domain = plain(domain);
    domain.ends_with("machinesapcloudio")
        || DOMAINS.iter().any(|ours| osa_distance(&domain, &plain(ours)) <= ours.len() / 8)
}

/// The domain and the name. `machinepriority.machine.sapcloud.io` has its name in front.
fn split(key: &str) -> (&str, &str) {
    let name_first = || key.split_once('.').map(|(name, domain)| (domain, name));
    key.split_once('/').or_else(name_first).unwrap_or(("", key))
}

/// Drops case and punctuation, so that `maxAge` and `max_age` equal `max-age`.
fn letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(char::is_ascii_alphanumeric).map(|it| it.to_ascii_lowercase())
}

fn plain(text: &str) -> String {
    letters(text).collect()
}
