// Package spool keeps a producer's batches until they are acknowledged: on disk, as "The spool" in
// docs/disk-format.md specifies, or in memory.
//
// One goroutine may put batches while a second reads and a third acknowledges.
package spool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"lancer/internal/wire"
)

const maxSegmentBytes = 4 << 20

// Overhead is the most that putting a batch adds to a spool's size, beside the batch itself.
const Overhead = 2 * headerLen

// ErrLocked means that the directory is in use.
var ErrLocked = errors.New("another producer is using it; give each its own directory")

// A Cursor is a place between two batches.
type Cursor struct {
	events  uint64 // how many events come before it
	segment uint64
	offset  int64
}

// Disk is a spool in a directory.
type Disk struct {
	dir          string
	segmentBytes int64
	lock         *os.File
	onDamage     func(lost uint64, detail string)

	appendable bool   // the last segment is this run's, and no write to it has failed
	reported   uint64 // loss among this many events has been passed to onDamage

	mu       sync.Mutex // never held during I/O
	segments []segment  // oldest first
	taken    uint64     // how many events have ever been put
	acked    Cursor
}

// Open locks the spool in dir, which it creates if need be. The limit only sets the size of segments:
// the caller keeps to it. Open and [Disk.Next] call onDamage once for each loss that they find.
func Open(dir string, limit int64, onDamage func(lost uint64, detail string)) (*Disk, error) {
	if err := makeDir(dir); err != nil {
		return nil, err
	}
	held, err := lock(filepath.Join(dir, "lock"))
	if err != nil {
		return nil, err
	}
	d := &Disk{dir: dir, segmentBytes: min(limit/8, maxSegmentBytes), lock: held, onDamage: onDamage}
	if err := d.recover(); err != nil {
		held.Close()
		return nil, err
	}
	return d, nil
}

// Size returns the bytes of all segments.
func (d *Disk) Size() (size int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.segments {
		size += s.size
	}
	return size
}

// Put appends b, and returns once it is synced. After an error it may be called again.
func (d *Disk) Put(b wire.Batch) error {
	last := d.last()
	if !d.appendable || last.size >= d.segmentBytes {
		if err := d.beginSegment(last.number + 1); err != nil {
			return err
		}
		last = d.last()
	}
	data := encodeEntry(d.taken, b)
	if err := writeSynced(d.path(last), 0, data, last.size); err != nil {
		// A second sync can succeed although the data is gone, so this segment is never written again.
		// If the entry cannot be cut off, a reader will know it for a repeat by its count.
		d.appendable = false
		os.Truncate(d.path(last), last.size)
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.segments[len(d.segments)-1].size += int64(len(data))
	d.taken += b.Count()
	return nil
}

// last returns the newest segment. If there is none, its number is the one before 0.
func (d *Disk) last() segment {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.segments) == 0 {
		return segment{number: ^uint64(0)}
	}
	return d.segments[len(d.segments)-1]
}

func (d *Disk) beginSegment(number uint64) error {
	s, temporary := segment{number, headerLen}, filepath.Join(d.dir, "segment.tmp")
	if err := writeSynced(temporary, os.O_CREATE|os.O_TRUNC, encodeEntry(d.taken, nil), 0); err != nil {
		return err
	}
	if err := os.Rename(temporary, d.path(s)); err != nil {
		return err
	}
	if err := syncDir(d.dir); err != nil {
		return err
	}
	d.appendable = true
	d.mu.Lock()
	defer d.mu.Unlock()
	d.segments = append(d.segments, s)
	return nil
}

// Oldest returns the cursor before the first unacknowledged batch.
func (d *Disk) Oldest() Cursor {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.acked
}

// Next returns the batch after c, or nil if there is none yet, and the cursor to go on from.
// Events that damage has taken from between the two are added to the batch's dropped label.
func (d *Disk) Next(c Cursor) (wire.Batch, Cursor, error) {
	d.mu.Lock()
	segments, taken := slices.Clone(d.segments), d.taken
	d.mu.Unlock()

	end := c
	for _, s := range segments {
		if s.number < c.segment {
			continue
		}
		if s.number > end.segment {
			end.segment, end.offset = s.number, 0
		}
		// A file that has gone is damage, but one that cannot be opened now may well open later.
		for e, err := range d.entries(s, end.offset) {
			if errors.Is(err, fs.ErrNotExist) {
				break
			} else if err != nil {
				return nil, c, err
			}
			if len(e.batch) > 0 && e.before >= c.events {
				d.lose(c.events, e.before)
				return e.batch.AfterLoss(e.before - c.events), Cursor{e.before + e.events, s.number, e.end}, nil
			}
		}
		end.offset = s.size
	}
	// The cursor's count stays before any loss at the end, until a batch comes to carry it.
	d.lose(c.events, taken)
	return nil, end, nil
}

// lose reports those of the events between two counts that have not been reported before.
func (d *Disk) lose(from, to uint64) {
	if from = max(from, d.reported); from < to {
		d.reported = to
		d.onDamage(to-from, fmt.Sprintf("%d events cannot be read, and will show as missing", to-from))
	}
}

// Ack gives up everything before c.
func (d *Disk) Ack(c Cursor) error {
	d.mu.Lock()
	done := 0
	for done < len(d.segments)-1 && d.segments[done].endsBy(c) {
		done++
	}
	finished, moved := d.segments[:done], c.events != d.acked.events
	d.segments, d.acked = d.segments[done:], c
	d.mu.Unlock()

	if !moved && len(finished) == 0 {
		return nil
	}
	// The hint is synced before segments go, or a power cut would make them look lost.
	errs := []error{d.writeHint(c.events, len(finished) > 0)}
	for _, s := range finished {
		if err := os.Remove(d.path(s)); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// Close releases the lock.
func (d *Disk) Close() error {
	return errors.Join(d.writeHint(d.Oldest().events, true), d.lock.Close())
}
