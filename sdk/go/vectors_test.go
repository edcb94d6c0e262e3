package lancer_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"lancer/internal/spool"
	"lancer/internal/wire"
)

type hexBytes []byte

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.DecodeString(string(text))
	return err
}

type vectors struct {
	Batches []struct {
		Name, Stream  string
		Producer, Hex hexBytes
		FirstSeq      uint64 `json:"first_seq"`
		LowestUnacked uint64 `json:"lowest_unacked"`
		Labels        [][2]string
		Events        []string
	}
	BadBatches []struct {
		Name string
		Hex  hexBytes
	} `json:"bad_batches"`
	Frames []struct {
		Type, Token, Reason string
		Version             uint16
		Batch               int
		Batches             uint64
		Retry               bool
		Hex                 hexBytes
	}
	Spools []struct {
		Name    string
		Hex     hexBytes
		Batches []int
		Lost    uint64
	}
}

func loadVectors(t *testing.T) (v vectors) {
	data, err := os.ReadFile("../vectors.json")
	check(t, err)
	check(t, json.Unmarshal(data, &v))
	if min(len(v.Batches), len(v.BadBatches), len(v.Frames), len(v.Spools)) == 0 {
		t.Fatal("a part of the vectors is empty")
	}
	return v
}

func TestBatchVectors(t *testing.T) {
	v := loadVectors(t)
	for _, want := range v.Batches {
		envelope := wire.Envelope{Stream: want.Stream, Producer: wire.ProducerID(want.Producer)}
		for _, label := range want.Labels {
			envelope.Labels = append(envelope.Labels, wire.Label{Key: label[0], Value: label[1]})
		}
		var builder wire.Builder
		for _, event := range want.Events {
			builder.Add([]byte(event))
		}
		equal(t, want.Name, hexBytes(builder.Seal(envelope, want.FirstSeq, want.LowestUnacked)), want.Hex)

		b, err := wire.ParseBatch(want.Hex)
		check(t, err)
		equal(t, want.Name, []any{b.Producer(), b.FirstSeq(), b.Count()},
			[]any{envelope.Producer, want.FirstSeq, uint64(len(want.Events))})
	}
	for _, bad := range v.BadBatches {
		if _, err := wire.ParseBatch(bad.Hex); err == nil {
			t.Errorf("%s: it was accepted", bad.Name)
		}
	}
}

func TestFrameVectors(t *testing.T) {
	v := loadVectors(t)
	for _, f := range v.Frames {
		var written bytes.Buffer
		switch f.Type {
		case "hello":
			check(t, wire.WriteHello(&written, f.Version, f.Token))
			equal(t, f.Type, written.Bytes(), f.Hex)
		case "batch":
			check(t, wire.WriteBatch(&written, wire.Batch(v.Batches[f.Batch].Hex)))
			equal(t, f.Type, written.Bytes(), f.Hex)
		default:
			reply, err := wire.ReadReply(bytes.NewReader(f.Hex))
			check(t, err)
			equal(t, f.Type, reply, map[string]wire.Reply{
				"welcome": wire.Welcome{Version: f.Version},
				"ack":     wire.Ack{Batches: f.Batches},
				"paused":  wire.Paused{Reason: f.Reason},
				"refused": wire.Refused{Retry: f.Retry, Reason: f.Reason},
			}[f.Type])
		}
	}
}

const firstSegment = "00000000000000000000.spool"

func TestSpoolVectors(t *testing.T) {
	v := loadVectors(t)
	for _, want := range v.Spools {
		t.Run(want.Name, func(t *testing.T) {
			dir := t.TempDir()
			check(t, os.WriteFile(filepath.Join(dir, firstSegment), want.Hex, 0o600))
			var lost, carried uint64
			disk, err := spool.Open(dir, 1<<20, func(n uint64, _ string) { lost += n })
			check(t, err)
			defer disk.Close()

			// One more batch, to carry a loss at the end.
			check(t, disk.Put(wire.Batch(v.Batches[0].Hex)))
			at := disk.Oldest()
			for _, i := range append(want.Batches, 0) {
				var b wire.Batch
				b, at, err = disk.Next(at)
				check(t, err)
				equal(t, "a batch", b, wire.Batch(v.Batches[i].Hex).AfterLoss(lost-carried))
				carried = lost
			}
			b, _, err := disk.Next(at)
			check(t, err)
			equal(t, "a further batch", b, nil)
			equal(t, "lost", lost, want.Lost)
		})
	}
}

func TestWrittenSpoolMatchesVector(t *testing.T) {
	v, dir := loadVectors(t), t.TempDir()
	whole := v.Spools[0]
	disk, err := spool.Open(dir, 1<<20, nil)
	check(t, err)
	defer disk.Close()
	for _, i := range whole.Batches {
		check(t, disk.Put(wire.Batch(v.Batches[i].Hex)))
	}
	written, err := os.ReadFile(filepath.Join(dir, firstSegment))
	check(t, err)

	// The vector's middle entry has a note, which only the agent writes.
	const entryHeader = 28
	head, tail := 2*entryHeader+len(v.Batches[0].Hex), entryHeader+len(v.Batches[2].Hex)
	equal(t, "the first two entries", written[:head], whole.Hex[:head])
	equal(t, "the last entry", written[len(written)-tail:], whole.Hex[len(whole.Hex)-tail:])
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}
