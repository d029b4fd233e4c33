//! Refuses NaN and the infinities, which serde_json would silently write as `null`.

use serde::ser::{self, Error as _, Serialize, Serializer};
use serde_json::Error;

pub(crate) fn to_json<T: Serialize + ?Sized>(value: &T) -> Result<String, Error> {
    let json = serde_json::to_string(value)?;
    // Without a `null` there was no such number, and most messages are spared the second pass.
    if json.contains("null") {
        value.serialize(FiniteCheck)?;
    }
    Ok(json)
}

/// A serializer that writes nothing, and looks only at floats.
struct FiniteCheck;

type Checked = Result<(), Error>;

macro_rules! pass {
    ($($method:ident($($argument:ty),*) -> $output:ty = $value:expr;)*) => {
        $(fn $method(self, $(_: $argument),*) -> Result<$output, Error> { Ok($value) })*
    };
}

macro_rules! look_inside {
    ($($method:ident($receiver:ty $(, $argument:ty)*);)*) => {
        $(fn $method<T: Serialize + ?Sized>(self: $receiver, $(_: $argument,)* value: &T) -> Checked {
            value.serialize(FiniteCheck)
        })*
    };
}

impl Serializer for FiniteCheck {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    fn serialize_f32(self, number: f32) -> Checked {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Checked {
        if number.is_finite() {
            Ok(())
        } else {
            Err(Error::custom(format_args!(
                "{number} is not a finite number, so JSON cannot hold it"
            )))
        }
    }

    look_inside! {
        serialize_some(Self);
        serialize_newtype_struct(Self, &'static str);
        serialize_newtype_variant(Self, &'static str, u32, &'static str);
    }

    pass! {
        serialize_bool(bool) -> () = ();
        serialize_i8(i8) -> () = ();
        serialize_i16(i16) -> () = ();
        serialize_i32(i32) -> () = ();
        serialize_i64(i64) -> () = ();
        serialize_i128(i128) -> () = ();
        serialize_u8(u8) -> () = ();
        serialize_u16(u16) -> () = ();
        serialize_u32(u32) -> () = ();
        serialize_u64(u64) -> () = ();
        serialize_u128(u128) -> () = ();
        serialize_char(char) -> () = ();
        serialize_str(&str) -> () = ();
        serialize_bytes(&[u8]) -> () = ();
        serialize_none() -> () = ();
        serialize_unit() -> () = ();
        serialize_unit_struct(&'static str) -> () = ();
        serialize_unit_variant(&'static str, u32, &'static str) -> () = ();
        serialize_seq(Option<usize>) -> Self = Self;
        serialize_tuple(usize) -> Self = Self;
        serialize_tuple_struct(&'static str, usize) -> Self = Self;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self = Self;
        serialize_map(Option<usize>) -> Self = Self;
        serialize_struct(&'static str, usize) -> Self = Self;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Self = Self;
    }
}

macro_rules! containers {
    ($($container:ident { $($methods:tt)* })*) => {
        $(impl ser::$container for FiniteCheck {
            type Ok = ();
            type Error = Error;
            look_inside! { $($methods)* }
            pass! { end() -> () = (); }
        })*
    };
}

containers! {
    SerializeSeq { serialize_element(&mut Self); }
    SerializeTuple { serialize_element(&mut Self); }
    SerializeTupleStruct { serialize_field(&mut Self); }
    SerializeTupleVariant { serialize_field(&mut Self); }
    SerializeMap { serialize_key(&mut Self); serialize_value(&mut Self); }
    SerializeStruct { serialize_field(&mut Self, &'static str); }
    SerializeStructVariant { serialize_field(&mut Self, &'static str); }
}
