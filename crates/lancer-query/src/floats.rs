//! JSON has no number for NaN or infinity, so an answer spells them as text.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

pub(crate) fn json_options() -> EncoderOptions {
    EncoderOptions::default().with_encoder_factory(Arc::new(Spelling(lancer_decode::json_options())))
}

/// Holds the encoder options for all other values.
#[derive(Debug)]
struct Spelling(EncoderOptions);

struct Floats<'a> {
    values: Float64Array,
    finite: NullableEncoder<'a>,
}

impl EncoderFactory for Spelling {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        values: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        static PLAIN: std::sync::LazyLock<EncoderOptions> = std::sync::LazyLock::new(EncoderOptions::default);
        if !values.data_type().is_floating() {
            return self
                .0
                .encoder_factory()
                .map_or(Ok(None), |it| it.make_default_encoder(field, values, options));
        }
        let finite = make_encoder(field, values, &PLAIN)?;
        let floats = Floats { values: cast(values, &DataType::Float64)?.as_primitive().clone(), finite };
        Ok(Some(NullableEncoder::new(Box::new(floats), values.logical_nulls())))
    }
}

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.values.value(row) {
            f64::INFINITY => out.extend(br#""Infinity""#),
            f64::NEG_INFINITY => out.extend(br#""-Infinity""#),
            value if value.is_nan() => out.extend(br#""NaN""#),
            _ => self.finite.encode(row, out),
        }
    }
}
