package wire

import (
	"errors"
	"io"
	"net"
)

// Version is the newest version of LogStream that this package speaks. Version 1 lacks [Spread].
const Version = 2

// MaxTokenBytes is the longest token that fits in a Hello.
const MaxTokenBytes = maxControlBytes - len(helloMagic) - 2

const (
	helloMagic      = "LNCR"
	frameHeaderLen  = 5
	maxControlBytes = 16 << 10
)

const (
	typeHello = iota + 1
	typeWelcome
	typeBatch
	typeAck
	typePaused
	typeRefused
	typeSpread
)

var errNotLogStream = errors.New("the answer is not LogStream: check the port, and whether it needs TLS")

// A Reply is a frame from the server: a [Welcome], an [Ack], a [Paused], a [Refused] or a [Spread].
type Reply interface{ reply() }

type (
	// Welcome answers a Hello.
	Welcome struct{ Version uint16 }
	// Ack says how many of the connection's batches are durable.
	Ack struct{ Batches uint64 }
	// Paused says that the server has stopped reading for now.
	Paused struct{ Reason string }
	// Refused ends a connection.
	Refused struct {
		Retry  bool // whether trying again can help
		Reason string
	}
	// Spread says that the stream has gained partitions, which only ids that start with Prefix can use.
	Spread struct{ Prefix string }
)

func (Welcome) reply() {}
func (Ack) reply()     {}
func (Paused) reply()  {}
func (Refused) reply() {}
func (Spread) reply()  {}

func (r Refused) Error() string { return r.Reason }

// WriteHello writes a connection's first frame.
func WriteHello(w io.Writer, version uint16, token string) error {
	return writeFrame(w, typeHello, append(le.AppendUint16([]byte(helloMagic), version), token...))
}

// WriteBatch writes b as a frame.
func WriteBatch(w io.Writer, b Batch) error { return writeFrame(w, typeBatch, b) }

func writeFrame(w io.Writer, kind byte, body []byte) error {
	frame := net.Buffers{append(le.AppendUint32(nil, uint32(len(body))), kind), body}
	_, err := frame.WriteTo(w)
	return err
}

// ReadReply reads one frame.
func ReadReply(r io.Reader) (Reply, error) {
	var head [frameHeaderLen]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, err
	}
	size, kind := le.Uint32(head[:]), head[4]
	if size > maxControlBytes {
		return nil, errNotLogStream
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return nil, err
	}
	switch {
	case kind == typeWelcome && size == 2:
		return Welcome{le.Uint16(body)}, nil
	case kind == typeAck && size == 8:
		return Ack{le.Uint64(body)}, nil
	case kind == typePaused:
		return Paused{string(body)}, nil
	case kind == typeRefused && size > 0:
		return Refused{Retry: body[0] != 0, Reason: string(body[1:])}, nil
	case kind == typeSpread && size == 7:
		return Spread{string(body)}, nil
	}
	return nil, errNotLogStream
}
