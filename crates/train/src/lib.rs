//! lowburn.
