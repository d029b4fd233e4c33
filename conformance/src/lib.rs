//! The probe, and the interoperability and fault tests.
