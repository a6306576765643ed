//! The driver against scripted HTTP replies, for what an emulator cannot play.

#![cfg(test)]

mod aws;
mod credentials;
mod errors;
mod fixtures;
mod launch;
mod lookup;
mod replies;
mod request;
mod setup;
mod validation;
mod warnings;
