// Package lancer sends events to Lancer, exactly once, without blocking the application.
//
// A [Producer] gathers events into batches, keeps each in a spool until the server has acknowledged it,
// and sends it again under the same identity whenever that is in doubt. [NewHandler] puts log/slog on top.
package lancer

// An event passes through this file, inbox.go, store.go and deliver.go, in that order.

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"lancer/internal/spool"
	"lancer/internal/wire"
)

const maxBatchBytes = 1 << 20

// A Producer sends events to one stream. It is safe for concurrent use.
type Producer struct {
	config   Config
	envelope wire.Envelope // only seal uses it, and may change its id
	reporter *reporter

	backlog      backlog
	backlogBytes int64

	hurry   chan struct{} // cuts the linger short
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex    // never held during I/O
	changed chan struct{} // closed, and replaced, when something below is worth another look
	inbox   inbox
	closed  bool // no more events are taken
	stopped bool // nothing more will change

	prefix string                     // what the server last asked ids to start with
	starts map[wire.ProducerID]uint64 // each id of this run, and how many of the run's events came before it

	// Positions in this run, which go on from one id to the next. Every event below...
	stored  uint64 // ...has been put in the backlog
	settled uint64 // ...has been acknowledged, or lost to damage
	acked   uint64 // ...has been acknowledged

	caughtUp bool   // the batches of earlier runs are settled
	lost     uint64 // events that damage took
	trouble  error  // why delivery is not advancing, if that is known
}

// New starts a producer, which first sends whatever earlier runs left in its spool.
// It does not wait for a server. The producer must be closed.
func New(config Config) (*Producer, error) {
	config = config.withDefaults()
	if err := config.check(); err != nil {
		return nil, fmt.Errorf("lancer: %w", err)
	}
	p := &Producer{
		config:   config,
		envelope: config.newEnvelope(),
		reporter: newReporter(config.Stream, config.OnError),
		hurry:    make(chan struct{}, 1),
		changed:  make(chan struct{}),
	}
	p.starts = map[wire.ProducerID]uint64{p.envelope.Producer: 0}
	if err := p.openBacklog(); err != nil {
		p.reporter.close()
		return nil, fmt.Errorf("lancer: opening the spool %s: %w", config.SpoolDir, err)
	}
	ctx, stop := context.WithCancel(context.Background())
	p.stop = stop
	for _, loop := range []func(context.Context){p.store, p.deliver} {
		p.running.Add(1)
		go func() {
			defer p.running.Done()
			loop(ctx)
		}()
	}
	return p, nil
}

func (p *Producer) openBacklog() (err error) {
	c := &p.config
	if c.SpoolDir == "" {
		p.inbox.limit = c.MemoryBytes / 2
		p.backlog, p.backlogBytes = new(spool.Memory), int64(c.MemoryBytes/2)
	} else {
		p.inbox.limit, p.backlogBytes = c.MemoryBytes, c.SpoolBytes
		p.backlog, err = spool.Open(c.SpoolDir, c.SpoolBytes, func(lost uint64, detail string) {
			p.update(func() { p.lost += lost })
			p.reporter.report(ErrDamaged, "in %s, %s; the rest is being sent", c.SpoolDir, detail)
		})
	}
	p.inbox.batchBytes = int(min(maxBatchBytes, int64(p.inbox.limit/4), p.backlogBytes/8))
	return err
}

// Send takes a copy of event, which is in the stream's format: by default one JSON object.
//
// It never waits for the disk or the network. When memory and the spool are full, the newest events are
// dropped. That is not an error here: it shows in [Config.OnError], in [Producer.Stats], and as missing in
// the stream's ledger. The only errors are [ErrClosed] and [ErrTooLarge].
func (p *Producer) Send(event []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.accept(event); err != nil {
		return err
	}
	if p.inbox.hasRoom(event) {
		p.admit(event)
	} else if p.inbox.setAside(event) {
		p.reportFull()
	}
	return nil
}

// SendWait is like [Producer.Send], but waits for room instead of dropping.
// If ctx ends first, the event is neither sent nor counted.
func (p *Producer) SendWait(ctx context.Context, event []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.accept(event); err != nil {
		return err
	}
	if !p.inbox.hasRoom(event) {
		p.skipLinger()
		if err := p.await(ctx, func() bool { return p.closed || p.inbox.hasRoom(event) }); err != nil {
			return err
		}
		if p.closed {
			return ErrClosed
		}
	}
	p.admit(event)
	return nil
}

// accept returns why event can never be sent, if so. The caller holds p.mu.
func (p *Producer) accept(event []byte) error {
	if p.closed {
		return ErrClosed
	}
	if most := min(wire.MaxEventBytes, p.config.MemoryBytes/2-wire.Cost(nil)); len(event) > most {
		p.inbox.drop(1)
		p.reporter.report(ErrTooLarge, "dropped one of %d bytes; the limit is %d, from MemoryBytes or the server's 32 MiB",
			len(event), most)
		return ErrTooLarge
	}
	return nil
}

// admit adds event to the inbox. The caller holds p.mu.
func (p *Producer) admit(event []byte) {
	if p.inbox.admit(event) {
		p.broadcast()
	}
}

func (p *Producer) reportFull() {
	if p.config.SpoolDir == "" {
		p.reporter.report(ErrFull, "memory is full, so the newest are dropped, and will show as missing; "+
			"check the server, raise MemoryBytes or set SpoolDir")
	} else {
		p.reporter.report(ErrFull, "memory is full and the spool %s is full or behind, so the newest are dropped, "+
			"and will show as missing; check the server, or raise SpoolBytes or MemoryBytes", p.config.SpoolDir)
	}
}

// Sync returns once every event sent so far, and not dropped, would survive a crash:
// it is synced in the spool or, without a spool, acknowledged.
func (p *Producer) Sync(ctx context.Context) error {
	if p.config.SpoolDir == "" {
		return p.Flush(ctx)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	end := p.inbox.end()
	p.skipLinger()
	return p.await(ctx, func() bool { return p.stored >= end })
}

// Flush returns once the server has acknowledged every event sent so far, and not dropped or damaged,
// with those that earlier runs left in the spool. It gives up with [ErrRefused] while the server refuses
// the producer; the events are kept.
func (p *Producer) Flush(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	end := p.inbox.end()
	flushed := func() bool { return p.caughtUp && p.settled >= end }
	p.skipLinger()
	err := p.await(ctx, func() bool { return flushed() || errors.Is(p.trouble, ErrRefused) })
	if err == nil && !flushed() {
		return fmt.Errorf("lancer: %w", p.trouble)
	}
	return err
}

// Close stops taking events, flushes for as long as ctx allows, and stops the producer.
// If the flush fails, Close returns its error. What is left is then put in the spool for the next start,
// even though ctx has ended; if that cannot be done, the error also wraps [ErrAbandoned].
func (p *Producer) Close(ctx context.Context) error {
	var again bool
	p.update(func() { again, p.closed = p.closed, true })
	if again {
		return ErrClosed
	}
	err := p.Flush(ctx)
	p.stop()
	p.running.Wait()
	if abandoned := p.salvage(); abandoned > 0 {
		p.reporter.report(ErrAbandoned, "%d were neither acknowledged nor spooled", abandoned)
		err = errors.Join(err, fmt.Errorf("lancer: %w: %d", ErrAbandoned, abandoned))
	}
	p.update(func() { p.stopped = true })
	err = errors.Join(err, p.backlog.Close())
	p.reporter.close()
	return err
}

// Stats counts events since [New].
type Stats struct {
	Pending uint64 // sent in this run, and still to be acknowledged
	Dropped uint64 // given up for lack of room, or for their size
	Lost    uint64 // found damaged in the spool
}

// Stats returns the counts so far.
func (p *Producer) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Stats{Pending: p.inbox.end() - p.settled, Dropped: p.inbox.dropped, Lost: p.lost}
}

// skipLinger has the drafts stored at once. The caller holds p.mu.
func (p *Producer) skipLinger() {
	if len(p.inbox.drafts) > 0 {
		select {
		case p.hurry <- struct{}{}:
		default:
		}
	}
}

// await is a condition variable's wait with a context. The caller holds p.mu.
func (p *Producer) await(ctx context.Context, done func() bool) error {
	for !done() {
		switch {
		case p.stopped:
			return ErrClosed
		case ctx.Err() != nil && p.trouble != nil:
			return fmt.Errorf("lancer: %w: %w", ctx.Err(), p.trouble)
		case ctx.Err() != nil:
			return ctx.Err()
		}
		changed := p.changed
		p.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	return nil
}

// broadcast wakes all that await. The caller holds p.mu.
func (p *Producer) broadcast() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// update makes a change under p.mu, and broadcasts it.
func (p *Producer) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.broadcast()
}

// until is await for a caller that does not hold p.mu. It returns false if ctx has ended.
func (p *Producer) until(ctx context.Context, done func() bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.await(ctx, done) == nil && ctx.Err() == nil
}
