//! What other programs send: Kafka's records, a Hive metastore's Thrift, and OTLP.

/// Any bytes are tried as they are, and as one batch with a good length and checksum. Records stay within their batch.
pub fn kafka(input: &[u8]) {
    let mut mended = input.to_vec();
    if mended.len() >= 61 {
        let (len, crc) = (mended.len() as u32 - 12, crc32c::crc32c(&mended[21..]));
        mended[8..12].copy_from_slice(&len.to_be_bytes());
        mended[17..21].copy_from_slice(&crc.to_be_bytes());
    }
    for bytes in [input.to_vec(), mended] {
        for batch in lancer_kafka::split_batches(bytes.into(), vec![(7, 0)]).unwrap_or_default() {
            assert!(!batch.offsets.is_empty());
            batch.read(|record| {
                assert!(batch.offsets.contains(&record.offset));
                _ = record.header("__value_schema_id");
            });
        }
    }
}

/// A table is written back with the fields that Lancer does not know, so what has been read must write and read the same.
pub fn thrift(input: &[u8]) {
    let rewrite = |bytes: &[u8]| futures::executor::block_on(lancer_hive::rewrite_answer(bytes));
    if let Ok(written) = rewrite(input) {
        assert_eq!(rewrite(&written).unwrap(), written);
    }
}

/// Whatever is taken, in either encoding, becomes JSON objects.
pub fn otlp(input: &[u8]) {
    for events in
        [true, false].into_iter().filter_map(|is_json| lancer_gateway::otlp_events(input, is_json).ok())
    {
        let [mut text, lengths] = events.contents();
        for len in lengths.as_chunks().0.iter().map(|len| u32::from_le_bytes(*len) as usize) {
            let event = text.split_off(..len).unwrap();
            assert!(event.starts_with(b"{"));
            serde_json::from_slice::<serde::de::IgnoredAny>(event).unwrap();
        }
    }
}

/// A Flume call never gives much more than it has, and each of its events starts with three words, of which the last is JSON.
pub fn flume(input: &[u8]) {
    for events in lancer_gateway::flume_events(input).unwrap_or_default() {
        let [mut text, lengths] = events.contents();
        assert!(text.len() <= 8 * input.len());
        for length in lengths.as_chunks().0 {
            let event = text.split_off(..u32::from_le_bytes(*length) as usize).unwrap();
            let words = Vec::from_iter(event.splitn(4, |byte| *byte == b' '));
            assert_eq!(words.len(), 4);
            assert!(
                words[2] == b"-"
                    || serde_json::from_slice::<serde_json::Value>(words[2]).unwrap().is_object()
            );
        }
    }
}
