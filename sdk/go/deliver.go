package lancer

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"lancer/internal/spool"
	"lancer/internal/wire"
)

const (
	// pipeline is how many batches may be waiting for their acknowledgement.
	pipeline = 32

	minBackoff = 50 * time.Millisecond
	maxBackoff = 5 * time.Second
	// refusedBackoff is for a refusal that only an operator can end, such as a revoked token.
	refusedBackoff = time.Minute
)

// deliver sends the backlog, until ctx ends. It tries the addresses in turn, and backs off after each
// round in which none of them acknowledged anything.
func (p *Producer) deliver(ctx context.Context) {
	var (
		addrs    = p.config.Addrs
		current  int
		failures []error // of this round
		backoff  = minBackoff
	)
	for p.awaitBatch(ctx) {
		advanced, err := p.converse(ctx, addrs[current])
		if ctx.Err() != nil {
			return
		}
		if advanced {
			failures, backoff = nil, minBackoff
			sleep(ctx, jitter(backoff))
			continue
		}
		failures = append(failures, fmt.Errorf("%s: %w", addrs[current], err))
		current = (current + 1) % len(addrs)
		if len(failures) < len(addrs) {
			continue
		}
		if refused := p.reportRound(failures); refused {
			sleep(ctx, jitter(refusedBackoff))
		} else {
			sleep(ctx, jitter(backoff))
		}
		failures, backoff = nil, min(2*backoff, maxBackoff)
	}
}

// jitter keeps the producers that lost a server together from returning together.
func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2) }

// reportRound says why no address worked, and returns whether one refused for good.
func (p *Producer) reportRound(failures []error) (refused bool) {
	cause := failures[0]
	for _, err := range failures[1:] {
		cause = fmt.Errorf("%w; %w", cause, err)
	}
	kind, advice := ErrUnreachable, "events are kept, and it is being retried"
	for _, err := range failures {
		if refusal := (wire.Refused{}); errors.As(err, &refusal) && !refusal.Retry {
			kind, advice = ErrRefused, "events are kept, and it is retried about once a minute; check the token and the stream"
		}
	}
	p.reporter.report(kind, "%w; %s", cause, advice)
	p.update(func() { p.trouble = fmt.Errorf("%w: %w", kind, cause) })
	return kind == ErrRefused
}

// A step is one move through the backlog: over a batch, or to its end.
type step struct {
	to       spool.Cursor
	bytes    int    // of the batch; 0 if there is none
	earlier  bool   // the batch is from an earlier run
	from, by uint64 // the batch's positions in this run; without a batch, both are the end of what was stored
}

// advance returns the step from c, and its batch if it has one. It returns false if ctx has ended.
func (p *Producer) advance(ctx context.Context, c spool.Cursor) (step, wire.Batch, bool) {
	for ctx.Err() == nil {
		// Read first: if the backlog then has no batch, all that this counts lies behind the cursor.
		p.mu.Lock()
		stored := p.stored
		p.mu.Unlock()

		b, to, err := p.backlog.Next(c)
		switch {
		case err != nil:
			p.reporter.report(ErrDisk, "%w; the read is being retried", err)
			sleep(ctx, diskRetry)
		case b == nil:
			return step{to: to, from: stored, by: stored}, nil, true
		default:
			p.mu.Lock()
			start, ours := p.starts[b.Producer()]
			p.mu.Unlock()
			from := start + b.FirstSeq()
			return step{to: to, bytes: len(b), earlier: !ours, from: from, by: from + b.Count()}, b, true
		}
	}
	return step{}, nil, false
}

// awaitMore waits until more is stored than at s, which is a step to the backlog's end.
func (p *Producer) awaitMore(ctx context.Context, s step) bool {
	return p.until(ctx, func() bool { return p.stored > s.by })
}

// awaitBatch waits until there is a reason to connect. It returns false if ctx has ended.
func (p *Producer) awaitBatch(ctx context.Context) bool {
	for {
		s, b, ok := p.advance(ctx, p.backlog.Oldest())
		if !ok || b != nil {
			return ok
		}
		p.settle(s)
		p.awaitMore(ctx, s)
	}
}

// settle records that nothing up to the end of s need be sent again.
func (p *Producer) settle(s step) {
	if err := p.backlog.Ack(s.to); err != nil {
		p.reporter.report(ErrDisk, "%w; acknowledged events may be sent again", err)
	}
	p.update(func() {
		p.trouble = nil
		if s.earlier {
			return
		}
		p.caughtUp, p.settled = true, max(p.settled, s.by)
		// This never passes a damaged batch. The dropped label tells of that one, and the server
		// would count it a second time as a gap.
		if s.from == p.acked {
			p.acked = s.by
		}
	})
}

// converse sends the backlog over one connection until that fails, and reports whether any was acknowledged.
func (p *Producer) converse(ctx context.Context, addr string) (advanced bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, err := dial(ctx, addr, &p.config)
	if err != nil {
		return false, err
	}
	steps := make(chan step, pipeline)
	go p.transmit(ctx, c, steps)
	defer func() {
		cancel()
		for range steps { // until transmit has ended
		}
	}()

	paused := func(reason string) {
		p.update(func() { p.trouble = fmt.Errorf("%s has paused the stream: %s", addr, reason) })
	}
	spread := func(prefix string) { p.update(func() { p.prefix = prefix }) }
	for s := range steps {
		if s.bytes > 0 {
			if err := c.awaitAck(s.bytes, paused, spread); err != nil {
				return advanced, err
			}
			advanced = true
		}
		p.settle(s)
	}
	return advanced, errors.New("the connection broke")
}

// transmit writes batches without waiting for their acknowledgements, and passes on each step that it takes.
func (p *Producer) transmit(ctx context.Context, c *conn, steps chan<- step) {
	defer close(steps)
	for at := p.backlog.Oldest(); ; {
		s, b, ok := p.advance(ctx, at)
		if !ok {
			return
		}
		steps <- s
		at = s.to
		if b == nil {
			p.awaitMore(ctx, s)
		} else if wire.WriteBatch(c.socket, b) != nil {
			return // the reading side learns why, perhaps from a refusal
		}
	}
}
