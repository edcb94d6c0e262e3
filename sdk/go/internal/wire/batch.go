// Package wire encodes batches and LogStream's frames, as docs/wire-format.md specifies them.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
)

// MaxEventBytes is the most that a batch's events may hold together.
const MaxEventBytes = 32 << 20

// DroppedLabel says how many events a producer gave up just before a batch's.
const DroppedLabel = "dropped"

const (
	batchMagic   = "LB"
	batchVersion = 1

	// The offsets of the header's fields.
	versionAt    = 2
	crcAt        = 4
	producerAt   = 8
	firstSeqAt   = 24
	unackedAt    = 32
	countAt      = 40
	eventBytesAt = 44
	streamLenAt  = 49
	labelsLenAt  = 50
	headerLen    = 52
)

var le = binary.LittleEndian

// A ProducerID and a sequence are an event's identity.
type ProducerID [16]byte

// A Label describes a whole batch. Its key and its value are each at most 255 bytes.
type Label struct{ Key, Value string }

// An Envelope is what all the batches of a producer share.
type Envelope struct {
	Stream   string
	Producer ProducerID
	Labels   []Label
}

// A Builder gathers the events of one batch. The zero value is empty.
type Builder struct{ events, lengths []byte }

// Cost returns the bytes that event takes in a batch.
func Cost(event []byte) int { return len(event) + 4 }

// Add appends a copy of event.
func (b *Builder) Add(event []byte) {
	b.events = append(b.events, event...)
	b.lengths = le.AppendUint32(b.lengths, uint32(len(event)))
}

// Count returns the number of events.
func (b *Builder) Count() uint64 { return uint64(len(b.lengths) / 4) }

// Size returns the sum of the events' costs.
func (b *Builder) Size() int { return len(b.events) + len(b.lengths) }

// Last returns the newest event. There must be one.
func (b *Builder) Last() []byte {
	return b.events[len(b.events)-int(le.Uint32(b.lengths[len(b.lengths)-4:])):]
}

// Seal returns the events as an uncompressed batch. It leaves b as it is.
func (b *Builder) Seal(e Envelope, firstSeq, lowestUnacked uint64) Batch {
	head := make([]byte, headerLen)
	copy(head, batchMagic)
	head[versionAt] = batchVersion
	copy(head[producerAt:], e.Producer[:])
	le.PutUint64(head[firstSeqAt:], firstSeq)
	le.PutUint64(head[unackedAt:], lowestUnacked)
	le.PutUint32(head[countAt:], uint32(b.Count()))
	le.PutUint32(head[eventBytesAt:], uint32(len(b.events)))
	head[streamLenAt] = byte(len(e.Stream))

	var labels []byte
	for _, label := range e.Labels {
		labels = appendLabel(labels, label)
	}
	return finish(slices.Concat(head, []byte(e.Stream), labels, b.events, b.lengths), len(labels))
}

// A Batch is a run of events with its identity, ready to be stored or sent.
type Batch []byte

// ParseBatch checks that data is one undamaged batch. The result shares its bytes.
func ParseBatch(data []byte) (Batch, error) {
	b := Batch(data)
	switch {
	case len(b) < headerLen || string(b[:versionAt]) != batchMagic:
		return nil, errors.New("the batch has no header")
	case b[versionAt] != batchVersion:
		return nil, fmt.Errorf("the batch has the unknown version %d", b[versionAt])
	case le.Uint32(b[crcAt:]) != b.checksum():
		return nil, errors.New("the batch's checksum does not match its bytes")
	case b.Count() == 0 || len(b) < b.payloadAt():
		return nil, errors.New("the batch is malformed")
	}
	return b, nil
}

// Producer returns who numbered the events.
func (b Batch) Producer() ProducerID { return ProducerID(b[producerAt:firstSeqAt]) }

// FirstSeq returns the first event's sequence.
func (b Batch) FirstSeq() uint64 { return le.Uint64(b[firstSeqAt:]) }

// Count returns the number of events.
func (b Batch) Count() uint64 { return uint64(le.Uint32(b[countAt:])) }

// WithDropped returns the batch with n added to its [DroppedLabel]. It leaves b as it is.
func (b Batch) WithDropped(n uint64) Batch {
	if n == 0 {
		return b
	}
	var labels []byte
	for rest := b[b.labelsAt():b.payloadAt()]; len(rest) > 0; {
		var label Label
		label.Key, rest = cutText(rest)
		label.Value, rest = cutText(rest)
		if label.Key != DroppedLabel {
			labels = appendLabel(labels, label)
		} else if earlier, err := strconv.ParseUint(label.Value, 10, 64); err == nil {
			n += earlier
		}
	}
	labels = appendLabel(labels, Label{DroppedLabel, strconv.FormatUint(n, 10)})
	return finish(slices.Concat(b[:b.labelsAt()], labels, b[b.payloadAt():]), len(labels))
}

// AfterLoss returns the batch, changed so that the server counts the n numbered events that were lost just
// before it, once. If its producer sent earlier events, the server sees a gap, and the batch says that the gap
// will not be filled. Otherwise the batch reports the events as dropped. It leaves b as it is.
func (b Batch) AfterLoss(n uint64) Batch {
	if n == 0 {
		return b
	}
	if n >= b.FirstSeq() {
		b = b.WithDropped(n)
	}
	b = slices.Clone(b)
	le.PutUint64(b[unackedAt:], b.FirstSeq())
	return finish(b, b.payloadAt()-b.labelsAt())
}

func (b Batch) labelsAt() int  { return headerLen + int(b[streamLenAt]) }
func (b Batch) payloadAt() int { return b.labelsAt() + int(le.Uint16(b[labelsLenAt:])) }

// checksum covers every byte but its own four.
func (b Batch) checksum() uint32 {
	return crc32.Update(crc32.ChecksumIEEE(b[:crcAt]), crc32.IEEETable, b[producerAt:])
}

// finish fills in the fields of the header that depend on the labels.
func finish(b Batch, labelsLen int) Batch {
	le.PutUint16(b[labelsLenAt:], uint16(labelsLen))
	le.PutUint32(b[crcAt:], b.checksum())
	return b
}

func appendLabel(dst []byte, label Label) []byte {
	dst = append(append(dst, byte(len(label.Key))), label.Key...)
	return append(append(dst, byte(len(label.Value))), label.Value...)
}

// cutText takes a text, after its one-byte length, from the front of data.
func cutText(data []byte) (text string, rest []byte) {
	if len(data) == 0 {
		return "", nil
	}
	end := min(1+int(data[0]), len(data))
	return string(data[1:end]), data[end:]
}
