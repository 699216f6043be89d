//! The binary against a real Docker engine. No registry is needed: the images are made here.

#[path = "../support/mod.rs"]
mod support;
