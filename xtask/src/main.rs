//! lowburn.
fn main() {}
