package lancer

import (
	"bytes"
	"context"
	"crypto/rand"
	"time"

	"lancer/internal/spool"
	"lancer/internal/wire"
)

// diskRetry is the wait after the spool has failed.
const diskRetry = time.Second

// A backlog holds sealed batches until they are acknowledged. It is a [spool.Disk] or a [spool.Memory].
type backlog interface {
	Size() int64
	Put(wire.Batch) error
	Oldest() spool.Cursor
	Next(spool.Cursor) (wire.Batch, spool.Cursor, error)
	Ack(spool.Cursor) error
	Close() error
}

// store moves drafts from the inbox to the backlog, until ctx ends.
func (p *Producer) store(ctx context.Context) {
	for p.until(ctx, func() bool { return len(p.inbox.drafts) > 0 }) {
		p.linger(ctx)
		// Every draft that exists by now is due, and a Sync may be waiting for the event aside too.
		p.mu.Lock()
		end := p.inbox.end()
		p.mu.Unlock()
		for p.stored < end {
			b := p.seal()
			if !p.until(ctx, func() bool { return p.fits(b) }) {
				return
			}
			if p.put(b) != nil {
				sleep(ctx, diskRetry)
			}
		}
	}
}

// linger waits for more events, unless a batch is full or somebody is waiting.
func (p *Producer) linger(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, p.config.Linger)
	defer cancel()
	for {
		p.mu.Lock()
		full, changed := len(p.inbox.drafts) > 1, p.changed
		p.mu.Unlock()
		if full {
			return
		}
		select {
		case <-changed:
		case <-p.hurry:
			return
		case <-ctx.Done():
			return
		}
	}
}

// seal returns the oldest draft as a batch. The draft stays in the inbox until the batch is put.
func (p *Producer) seal() wire.Batch {
	p.mu.Lock()
	d, id := p.inbox.drafts[0], &p.envelope.Producer
	// A draft that was sealed before keeps its id: a write that failed may have left it in the spool.
	if !d.frozen && !bytes.HasPrefix(id[:], []byte(p.prefix)) {
		rand.Read(id[:])
		copy(id[:], p.prefix)
		p.starts[*id] = p.stored
	}
	d.frozen = true
	start := p.starts[*id]
	firstSeq, lowestUnacked := p.stored-start, max(p.acked, start)-start
	p.mu.Unlock()
	return d.Seal(p.envelope, firstSeq, lowestUnacked).WithDropped(d.dropped)
}

// fits reports whether the backlog may take b. One with nothing to deliver always may, or else a large
// event, or a spool that is full of damage, would stop it for ever. The caller holds p.mu.
func (p *Producer) fits(b wire.Batch) bool {
	return p.backlog.Size()+int64(len(b)+spool.Overhead) <= p.backlogBytes || p.caughtUp && p.settled >= p.stored
}

func (p *Producer) put(b wire.Batch) error {
	if err := p.backlog.Put(b); err != nil {
		p.reporter.report(ErrDisk, "%w; events wait in memory, and the write is being retried", err)
		return err
	}
	p.update(func() {
		p.stored += b.Count()
		p.inbox.pop()
	})
	return nil
}

// salvage spools what is left in the inbox, once store and deliver have ended. If the spool fills, one
// last event goes past its bound, to carry the count of the rest. It returns how many events are abandoned.
func (p *Producer) salvage() uint64 {
	if p.config.SpoolDir == "" {
		return p.Stats().Pending
	}
	for len(p.inbox.drafts) > 0 {
		b := p.seal()
		p.mu.Lock()
		fits := p.fits(b)
		p.mu.Unlock()
		if !fits {
			dropped := p.Stats().Dropped
			p.update(p.inbox.collapse)
			if p.Stats().Dropped > dropped {
				p.reportFull()
			}
			b = p.seal()
		}
		if p.put(b) != nil {
			break
		}
	}
	return p.inbox.end() - p.stored
}

// sleep returns after d, or when ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
