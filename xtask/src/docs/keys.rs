//! The manual's tables of labels and annotations, from the table in `mcm-api`.

use mcm_api::keys::{self, KeyInfo, KeyWriter};

use super::row;

const SECTIONS: [(KeyWriter, &str); 3] = [
    (KeyWriter::Person, "Set by you"),
    (KeyWriter::Controller, "Written by the controllers"),
    (KeyWriter::Neighbour, "Defined by other programs"),
];

pub(super) fn tables() -> String {
    let table = |(writer, title): (KeyWriter, &str)| {
        let rows: String = keys::all().filter(|it| it.writer == writer).map(key_row).collect();
        format!("## {title}\n\n| Key | Form | On | Meaning |\n|-|-|-|-|\n{rows}\n")
    };
    SECTIONS.map(table).concat()
}

fn key_row(info: &KeyInfo) -> String {
    let places = Vec::from_iter(info.places.iter().map(|place| place.noun())).join(", ");
    let meaning = match info.page {
        Some(page) => format!("{} [Details]({page})", info.meaning),
        None => info.meaning.trim_end_matches('.').to_owned(),
    };
    row(&[&format!("`{}`", info.pattern()), info.form.noun(), &places, &meaning])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_has_one_row() {
        let text = tables();
        for info in keys::all() {
            let start = format!("\n| `{}` | {} |", info.pattern(), info.form.noun());
            assert_eq!(text.matches(&start).count(), 1, "{start}");
        }
    }
}
