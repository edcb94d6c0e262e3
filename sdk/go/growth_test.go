package lancer_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"lancer"
)

// With this many, the chance that all stay in one partition of four is too small to matter.
const growthProducers = 12

func (s *server) grow(partitions int) {
	s.t.Helper()
	path := filepath.Join(s.dir, "app.yaml")
	check(s.t, os.WriteFile(path, fmt.Appendf(nil, "stream: app\npartitions: %d\n", partitions), 0o600))
	s.run(nil, "apply", path)
}

// expectSpread checks that the events have arrived once, in several partitions, under so many ids that each count from 0.
func (s *server) expectSpread(events, ids int) {
	s.t.Helper()
	s.expect(events, 0)
	s.run(nil, "audit", "app", "--verify")

	var rows []struct{ First, Gaps int }
	s.query(&rows, "select min(_seq) as first, max(_seq) + 1 - count(*) as gaps from app group by _producer")
	equal(s.t, "each id's first sequence and gaps", rows, make([]struct{ First, Gaps int }, ids))

	partitions := map[string]bool{}
	check(s.t, filepath.WalkDir(filepath.Join(s.dir, "data/warehouse/app"), func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".parquet") {
			partitions[strings.Split(filepath.Base(path), "-")[1]] = true
		}
		return err
	}))
	if len(partitions) < 2 {
		s.t.Errorf("only the partitions %v have files", partitions)
	}
}

func TestStreamGrows(t *testing.T) {
	withAndWithoutSpool(t, func(t *testing.T, config lancer.Config) {
		s, sent := newServer(t), 0
		config.MemoryBytes = 4 << 10 // so that several batches are under way when an id changes
		var producers []*producer
		for range growthProducers {
			if config.SpoolDir != "" {
				config.SpoolDir = t.TempDir()
			}
			producers = append(producers, newProducer(t, config, s.logstream))
		}
		for _, partitions := range []int{1, 4, 7} {
			s.grow(partitions)
			for range 3 {
				for _, p := range producers {
					for end := sent + 200; sent < end; sent++ {
						check(t, p.SendWait(patience(t), event(sent)))
					}
					check(t, p.Flush(patience(t)))
				}
			}
		}
		for _, p := range producers {
			p.close()
			equal(t, "stats", p.Stats(), lancer.Stats{})
			equal(t, "messages", p.messages, nil)
		}
		s.expectSpread(sent, 3*growthProducers)
	})
}

func TestStreamGrowsBetweenRuns(t *testing.T) {
	t.Parallel()
	s, dir, sent := newServer(t), t.TempDir(), 0
	config := func(i int) lancer.Config {
		return lancer.Config{SpoolDir: filepath.Join(dir, fmt.Sprint(i)), Linger: time.Hour}
	}
	// Each run leaves a batch that the server has, but whose acknowledgement was lost.
	for _, partitions := range []int{1, 4} {
		s.grow(partitions)
		for i := range growthProducers {
			g := newGate(t)
			g.open(s)
			p := newProducer(t, config(i), g.addr)
			for range 3 {
				p.sync(sent, sent+10)
				check(t, p.Flush(patience(t)))
				sent += 10
			}
			g.openDeaf(s)
			p.sync(sent, sent+10)
			sent += 10
			g.await(t, &g.swallowed, 1)
			is(t, p.Close(expired(t)), context.Canceled)
		}
	}
	s.grow(7)
	for i := range growthProducers {
		newProducer(t, config(i), s.logstream).close()
	}
	// One id for the first run, and two for the second.
	s.expectSpread(sent, 3*growthProducers)
	equal(t, "duplicates", s.audit().Duplicates, 2*10*growthProducers)
}

func TestServerOfVersion1(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	server, err := net.Dial("tcp", s.logstream)
	check(t, err)
	defer server.Close()
	p := newProducer(t, lancer.Config{}, listener.Addr().String())
	p.send(0, 10)

	// The real server answers a Hello of version 1 as an old one would.
	client, err := listener.Accept()
	check(t, err)
	defer client.Close()
	hello := make([]byte, 11)
	_, err = io.ReadFull(client, hello)
	check(t, err)
	equal(t, "the Hello", string(hello[5:]), "LNCR\x02\x00")
	hello[9] = 1
	_, err = server.Write(hello)
	check(t, err)
	go io.Copy(server, client)
	go io.Copy(client, server)
	p.close()
	s.expect(10, 0)
}
