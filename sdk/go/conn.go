package lancer

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"lancer/internal/wire"
)

const (
	dialTimeout = 5 * time.Second
	// A server that owes an acknowledgement is given up after this much silence, and the time that
	// the batch takes on the slowest link. Under back-pressure it speaks every second.
	silenceTimeout     = 15 * time.Second
	slowBytesPerSecond = 16 << 10
)

// A conn is a LogStream connection that has been welcomed.
type conn struct {
	socket         net.Conn
	replies        *bufio.Reader
	awaited, acked uint64 // batches
}

// dial connects to addr. The connection is closed when ctx ends, and only then.
func dial(ctx context.Context, addr string, config *Config) (*conn, error) {
	dialer := &net.Dialer{Timeout: dialTimeout}
	connect := dialer.DialContext
	if config.TLS != nil {
		connect = (&tls.Dialer{NetDialer: dialer, Config: config.TLS}).DialContext
	}
	socket, err := connect(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() {
		// TLS would wait to say goodbye to a server that has stopped reading.
		if secure, ok := socket.(*tls.Conn); ok {
			secure.NetConn().Close()
		}
		socket.Close()
	})

	c := &conn{socket: socket, replies: bufio.NewReader(socket)}
	if err := wire.WriteHello(socket, wire.Version, config.Token); err != nil {
		return nil, err
	}
	reply, err := c.read(dialTimeout)
	if err != nil {
		return nil, err
	}
	if welcome, _ := reply.(wire.Welcome); welcome.Version < 1 || welcome.Version > wire.Version {
		return nil, fmt.Errorf("the server speaks none of versions 1 to %d of LogStream", wire.Version)
	}
	return c, nil
}

// awaitAck returns once one more batch, of so many bytes, is acknowledged.
func (c *conn) awaitAck(bytes int, paused func(reason string), spread func(prefix string)) error {
	for c.awaited++; c.acked < c.awaited; {
		reply, err := c.read(silenceTimeout + time.Duration(bytes/slowBytesPerSecond)*time.Second)
		if err != nil {
			return err
		}
		switch reply := reply.(type) {
		case wire.Ack:
			c.acked = reply.Batches
		case wire.Paused:
			paused(reply.Reason)
		case wire.Spread:
			spread(reply.Prefix)
		default:
			return fmt.Errorf("the server sent an unexpected %T", reply)
		}
	}
	return nil
}

// read returns the next reply. A refusal is an error.
func (c *conn) read(timeout time.Duration) (wire.Reply, error) {
	c.socket.SetReadDeadline(time.Now().Add(timeout))
	reply, err := wire.ReadReply(c.replies)
	if refusal, ok := reply.(wire.Refused); ok {
		return nil, refusal
	}
	if errors.Is(err, io.EOF) {
		return nil, errors.New("the server closed the connection")
	}
	return reply, err
}
