package bridge

import (
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestOnlyLoopbackAddressesAreAccepted(t *testing.T) {
	for endpoint, accepted := range map[string]bool{
		"http://127.0.0.1:9000/": true, "http://localhost:9000": true, "http://[::1]:9000": true,
		"": false, "127.0.0.1:9000": false, "https://127.0.0.1:9000": false, "unix://relative": false,
		"http://0.0.0.0:9000": false, "http://:9000": false, "http://provider.example:9000": false,
	} {
		if _, err := loopbackAddress(endpoint); (err == nil) != accepted {
			t.Errorf("%q: %v", endpoint, err)
		}
	}
}

func TestASocketIsPrivateAndReplacesOnlyADeadOne(t *testing.T) {
	folder := must(os.MkdirTemp("", "bridge"))
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "p.sock")
	refusal := func(want string) {
		if _, err := Listen("unix://" + path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	first := must(Listen("unix://" + path)).(*net.UnixListener)
	if mode := must(os.Stat(path)).Mode().Perm(); mode != ownerOnly {
		t.Errorf("the mode is %s", mode)
	}
	refusal("another server")
	first.SetUnlinkOnClose(false)
	first.Close()
	must(Listen("unix://" + path)).Close()
	must(os.OpenFile(path, os.O_CREATE|os.O_EXCL, ownerOnly)).Close()
	refusal("not a socket")
}

func TestAStopCancelsTheCallsInProgress(t *testing.T) {
	listener, cancelled := must(Listen("http://127.0.0.1:0")), make(chan error)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go http.Post("http://"+listener.Addr().String()+"/v1/CreateMachine", "application/json", strings.NewReader(bodyWithSize("")))
	err := Serve(ctx, listener, creator{create: func(call context.Context) error {
		stop()
		<-call.Done()
		cancelled <- call.Err()
		return nil
	}})
	if cause := <-cancelled; err != nil || cause != context.Canceled {
		t.Errorf("Serve ended with %v, and the call with %v", err, cause)
	}
}
