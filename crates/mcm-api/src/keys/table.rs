//! What is known of each label and annotation, and the macro that declares a key along with that.

/// Which map of an object's metadata holds a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyForm {
    /// `metadata.labels`.
    Label,
    /// `metadata.annotations`.
    Annotation,
}

impl KeyForm {
    /// `label` or `annotation`.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Label => "label",
            Self::Annotation => "annotation",
        }
    }
}

/// Where a key has its meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyPlace {
    /// A MachineDeployment.
    Deployment,
    /// A MachineSet.
    Set,
    /// `spec.template.spec.nodeTemplate.metadata` of a deployment or set.
    NodeTemplate,
    /// A Machine.
    Machine,
    /// A Node.
    Node,
    /// A pod.
    Pod,
    /// A controller's Lease.
    Lease,
}

impl KeyPlace {
    /// What the manual and the Events call the place.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Deployment => "deployment",
            Self::Set => "set",
            Self::NodeTemplate => "node template",
            Self::Machine => "Machine",
            Self::Node => "Node",
            Self::Pod => "pod",
            Self::Lease => "Lease",
        }
    }
}

/// Who is meant to write a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyWriter {
    /// A person or their tools, to ask the controllers for something.
    Person,
    /// The controllers, to store their state.
    Controller,
    /// Another program, which defines the key. The controllers read it.
    Neighbour,
}

/// One label or annotation.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyInfo {
    /// The key. One that ends in `/` is a prefix, and is followed by any name.
    pub key: &'static str,
    /// Whether it is a label or an annotation.
    pub form: KeyForm,
    /// Who writes it.
    pub writer: KeyWriter,
    /// Where it counts.
    pub places: &'static [KeyPlace],
    /// What it means, in Markdown.
    pub meaning: &'static str,
    /// The page of the manual that says more.
    pub page: Option<&'static str>,
}

impl KeyInfo {
    /// Whether the key is followed by a name of the writer's choice.
    pub fn is_prefix(&self) -> bool {
        self.key.ends_with('/')
    }

    /// Whether `key` is this key, or has this prefix.
    pub fn matches(&self, key: &str) -> bool {
        if self.is_prefix() { key.starts_with(self.key) } else { key == self.key }
    }

    /// The key as people write it, with `NAME` after a prefix.
    pub fn pattern(&self) -> String {
        format!("{}{}", self.key, if self.is_prefix() { "NAME" } else { "" })
    }
}

/// Declares each key's constant and its row of `ALL` together, so that the table lacks none.
macro_rules! declare_keys {
    (@page) => { None };
    (@page $page:literal) => { Some($page) };
    ($form:ident: $(
        $(#[doc = $doc:literal])+
        $name:ident = $key:literal, by $writer:ident, on [$($place:ident),+] $(, see $page:literal)?;
    )+) => {
        $(
            $(#[doc = $doc])+
            #[doc = ""]
            #[doc = concat!(" On: ", stringify!($($place),+), ".")]
            pub const $name: &str = $key;
        )+

        pub(super) static ALL: &[super::KeyInfo] = &[$(super::KeyInfo {
            key: $name,
            form: super::KeyForm::$form,
            writer: super::KeyWriter::$writer,
            places: &[$(super::KeyPlace::$place),+],
            meaning: concat!($($doc),+).trim_ascii(),
            page: declare_keys!(@page $($page)?),
        }),+];
    };
}

#[cfg(test)]
mod tests {
    use crate::keys::{all, annotation};

    #[test]
    fn each_key_matches_one_row() {
        for info in all() {
            let rows = all().filter(|it| it.matches(&info.pattern()));
            assert_eq!(rows.collect::<Vec<_>>(), [info]);
        }
    }

    #[test]
    fn a_meaning_of_several_lines_is_one_text() {
        let info = all().find(|it| it.key == annotation::MAX_CONCURRENT_REPLACEMENTS).unwrap();
        assert!(info.meaning.starts_with("How many"), "{}", info.meaning);
        assert!(info.meaning.ends_with("a percentage. Any other value is read as at most 1."));
    }
}
