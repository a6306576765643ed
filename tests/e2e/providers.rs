//! What a provider's author uses: the library, the conformance check, a provider as a child.

mod child;
mod conformance;
mod example;
mod metrics;
