package lancer_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"lancer"
)

// patience only keeps a broken test from hanging.
func patience(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func expired(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return ctx
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for ctx := patience(t); !done(); time.Sleep(5 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %q, want %q", err, want)
	}
}

// A server is the real one, in a process of its own. The tests send to its stream "app".
type server struct {
	t               *testing.T
	dir             string
	flags, env      []string // of the server; of its clients
	process         *exec.Cmd
	http, logstream string
}

func newServer(t *testing.T, flags ...string) *server {
	if os.Getenv("LANCER_BIN") == "" {
		t.Fatal("set LANCER_BIN to the lancer binary")
	}
	s := &server{t: t, dir: t.TempDir(), flags: flags}
	t.Cleanup(s.kill)
	s.start()
	return s
}

func (s *server) start() {
	s.process = exec.Command(os.Getenv("LANCER_BIN"), append([]string{
		"serve", "--http", "127.0.0.1:0", "--logstream", "127.0.0.1:0", "--syslog", "off",
		"--data-dir", filepath.Join(s.dir, "data"),
	}, s.flags...)...)
	output, err := s.process.StdoutPipe()
	check(s.t, err)
	s.process.Stderr = s.process.Stdout
	check(s.t, s.process.Start())

	var said []string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		said = append(said, lines.Text())
		switch words := strings.Fields(lines.Text()); {
		case len(words) > 1 && words[0] == "http":
			s.http = words[1]
		case len(words) > 1 && words[0] == "logstream":
			s.logstream = words[1]
			go io.Copy(io.Discard, output)
			return
		}
	}
	s.t.Fatalf("the server did not start: %q", said)
}

func (s *server) kill() {
	if s.process.Process != nil {
		s.process.Process.Kill()
		s.process.Wait()
	}
}

// run runs a client command, and decodes its output into result unless that is nil.
func (s *server) run(result any, args ...string) {
	s.t.Helper()
	command := exec.CommandContext(patience(s.t), os.Getenv("LANCER_BIN"), args...)
	if result != nil {
		command.Args = append(command.Args, "--output", "json")
	}
	var complaint strings.Builder
	command.Env, command.Stderr = append([]string{"LANCER_SERVER=" + s.http}, s.env...), &complaint
	output, err := command.Output()
	foundLoss := args[0] == "audit" && command.ProcessState.ExitCode() == 1
	if err != nil && (!foundLoss || slices.Contains(args, "--verify")) {
		s.t.Fatalf("lancer %s: %v: %s", args[0], err, &complaint)
	}
	if result != nil {
		check(s.t, json.Unmarshal(output, result))
	}
}

type ledger struct{ Accepted, Duplicates, Missing int }

func (s *server) audit() (l ledger) {
	s.t.Helper()
	s.run(nil, "flush", "app")
	s.run(&l, "audit", "app")
	return l
}

func (s *server) query(rows any, sql string) {
	s.t.Helper()
	s.run(nil, "flush", "app")
	s.run(rows, "query", sql)
}

// expect checks that so many numbered events have arrived, each once, and that so many are missing.
func (s *server) expect(events, missing int) {
	s.t.Helper()
	var rows []struct{ Events, Different int }
	s.query(&rows, "select count(*) as events, count(distinct n) as different from app")
	l := s.audit()
	equal(s.t, "rows, different rows, accepted and missing",
		[]int{rows[0].Events, rows[0].Different, l.Accepted, l.Missing}, []int{events, events, events, missing})
}

// A gate is a way to a server, which a test can break.
type gate struct {
	addr string

	mu        sync.Mutex
	target    string // if empty, it hangs up
	deaf      bool   // it passes on the Welcome, and no acknowledgement
	sockets   []net.Conn
	calls     int
	swallowed int
}

// newGate returns a gate that is shut.
func newGate(t *testing.T) *gate {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	g := &gate{addr: listener.Addr().String()}
	t.Cleanup(func() {
		listener.Close()
		g.shut()
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go g.relay(client)
		}
	}()
	return g
}

func (g *gate) open(s *server)     { g.set(s.logstream, false) }
func (g *gate) openDeaf(s *server) { g.set(s.logstream, true) }
func (g *gate) shut()              { g.set("", false) }

func (g *gate) set(target string, deaf bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, socket := range g.sockets {
		socket.Close()
	}
	g.target, g.deaf, g.sockets = target, deaf, nil
}

func (g *gate) relay(client net.Conn) {
	defer client.Close()
	g.mu.Lock()
	target, deaf := g.target, g.deaf
	g.sockets = append(g.sockets, client)
	g.calls++
	g.mu.Unlock()
	if target == "" {
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		io.Copy(server, client)
		server.Close()
	}()
	if !deaf {
		io.Copy(client, server)
		return
	}
	const welcomeBytes, ackBytes = 7, 13
	for _, err = io.CopyN(client, server, welcomeBytes); err == nil; {
		if _, err = io.CopyN(io.Discard, server, ackBytes); err == nil {
			g.mu.Lock()
			g.swallowed++
			g.mu.Unlock()
		}
	}
}

// await waits for one of the gate's counters to reach n.
func (g *gate) await(t *testing.T, counter *int, n int) {
	t.Helper()
	eventually(t, "the gate", func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		return *counter >= n
	})
}

// A producer sends numbered events, and remembers its messages.
type producer struct {
	*lancer.Producer
	t        *testing.T
	messages []error // to be read after Close
}

func newProducer(t *testing.T, config lancer.Config, addrs ...string) *producer {
	t.Helper()
	p := &producer{t: t}
	config.Stream, config.Addrs = "app", addrs
	config.OnError = func(err error) {
		t.Log(err)
		p.messages = append(p.messages, err)
	}
	var err error
	p.Producer, err = lancer.New(config)
	check(t, err)
	t.Cleanup(func() { p.Close(expired(t)) })
	return p
}

func event(n int) []byte { return fmt.Appendf(nil, `{"n":%d}`, n) }

func (p *producer) send(from, to int) {
	p.t.Helper()
	for n := from; n < to; n++ {
		check(p.t, p.Send(event(n)))
	}
}

// sync puts the events in the spool as one batch, given a long Linger.
func (p *producer) sync(from, to int) {
	p.t.Helper()
	p.send(from, to)
	check(p.t, p.Sync(patience(p.t)))
}

func (p *producer) close() {
	p.t.Helper()
	check(p.t, p.Close(patience(p.t)))
}

// saidOnce returns the only message of a kind.
func (p *producer) saidOnce(kind error) string {
	p.t.Helper()
	var said []string
	for _, err := range p.messages {
		if errors.Is(err, kind) {
			said = append(said, err.Error())
		}
	}
	if len(said) != 1 {
		p.t.Fatalf("want one message that %v, got %q", kind, said)
	}
	return said[0]
}
