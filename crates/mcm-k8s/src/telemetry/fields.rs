//! Writes the message and the fields of a line in the text formats, so that no text can pass for
//! another field or another line.

use std::fmt;

use mcm_api::text::escape;
use tracing::field::{Field, Visit};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::Writer;

/// The message, and then `key="value"` for each field. Numbers and booleans have no quotes.
pub(super) struct QuotedFields;

impl<'writer> FormatFields<'writer> for QuotedFields {
    fn format_fields<R: RecordFields>(
        &self,
        mut writer: Writer<'writer>,
        fields: R,
    ) -> fmt::Result {
        let mut words = FieldWords::default();
        fields.record(&mut words);
        writer.write_str(&words.0.join(" "))
    }
}

#[derive(Default)]
struct FieldWords(Vec<String>);

impl Visit for FieldWords {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" if could_pass_for_fields(value) => self.0.insert(0, quote(value)),
            "message" => self.0.insert(0, escape(value).into_owned()),
            name => self.0.push(format!("{name}={}", quote(value))),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.push(format!("{field}={value}"));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.push(format!("{field}={value}"));
    }
}

/// Whether a message has something like `key=`, or a quote that might stay open.
fn could_pass_for_fields(message: &str) -> bool {
    message.matches('=').count() > message.matches(" = ").count()
        || message.matches('"').count() % 2 == 1
        || (message.contains('"') && message.contains('\\'))
}

/// In Go's notation, as klog quotes.
fn quote(value: &str) -> String {
    format!("\"{}\"", escape(&value.replace('\\', r"\\").replace('"', "\\\"")))
}
