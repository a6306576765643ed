use std::fmt;

macro_rules! rules {
    ($($name:ident: $statement:literal,)+) => {
        /// Something that the controller relies on. `Display` gives the rule in words.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Rule {
            $(#[doc = concat!($statement, ".")] $name,)+
        }

        impl Rule {
            /// Every rule, in the order of a report.
            pub const ALL: &[Self] = &[$(Self::$name,)+];
        }

        impl fmt::Display for Rule {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$name => $statement,)+
                })
            }
        }
    };
}

rules! {
    Create: "A creation returns the VM's provider ID and node name",
    SeparateVms: "Each machine gets a VM of its own",
    RepeatableCreate: "A repeated creation returns the same VM and makes no second one",
    InterruptedCreate: "A creation that runs out of time can be taken up again, and leaves one VM",
    Initialize: "A new VM can be initialised, also twice, and is then no longer `Uninitialized`",
    AbsentIsNotFound: "The status of a machine that never had a VM is `NotFound`",
    FindByName: "The status finds a VM by its machine's name alone",
    FindById: "The status finds a VM by its provider ID",
    List: "The list has each VM's provider ID, with the name of its machine",
    DeleteById: "A deletion removes the VM of a machine that has a provider ID",
    DeleteByName: "A deletion removes the VM of a machine that has no provider ID",
    DeleteOrphan: "A deletion needs no more of a machine than its name, namespace and provider ID",
    DeleteNoOther: "A deletion leaves the VMs of other machines alone",
    IdBeforeName: "Given a provider ID, the status and a deletion never fall back on the VM of the machine's name",
    RepeatableDelete: "Deleting a VM that does not exist succeeds or is `NotFound`",
    DeletedIsGone: "A deleted VM is `NotFound` and leaves the list",
    Codes: "An unreadable class is not reported as a missing VM, a lack of quota or a passing fault",
    Credentials: "Wrong credentials are not reported as a missing VM",
    ForeignVolumes: "Volumes that do not belong to the cloud are skipped",
    Deadlines: "Every call ends by its deadline",
    NoBlocking: "No call blocks its thread, or delays calls about something else",
    NoPanic: "No call panics",
}
